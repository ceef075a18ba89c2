"""What one server accepts, and from whom."""

import os
import secrets
from dataclasses import asdict, dataclass

from rag_filters.checks import check_count
from rag_filters.client import TOKEN_VARIABLE


@dataclass(frozen=True)
class Limits:
    """The largest body in bytes, the most tokens in a request, and the most requests in each queue."""

    max_body: int = 10 * 2**20
    max_tokens: int = 2_000_000
    max_queue: int = 128

    def __post_init__(self) -> None:
        """Require whole numbers above zero."""
        for name, value in asdict(self).items():
            check_count(name, value, 1)


def server_token(given: str | None = None) -> str | None:
    """The given token, or else the environment's. A blank one is refused, since it would leave the server open."""
    token = os.environ.get(TOKEN_VARIABLE) if given is None else given
    if token is not None and not token.strip():
        source = f"${TOKEN_VARIABLE}" if given is None else "--api-key"
        raise ValueError(f"The token is blank. Give one, or leave out {source}.")
    return token and token.strip()


def carries_token(authorization: str, token: str) -> bool:
    """Whether an Authorization header holds this bearer token."""
    scheme, _, sent = authorization.partition(" ")
    return scheme.lower() == "bearer" and secrets.compare_digest(sent.strip().encode(), token.encode())
