"""The token that a server asks its clients for."""

import os
import secrets

from rag_filters.client import TOKEN_VARIABLE


def server_token(given: str | None = None) -> str | None:
    """The given token, or else the environment's. A blank one is refused, since it would leave the server open."""
    token = os.environ.get(TOKEN_VARIABLE) if given is None else given
    if token is not None and not token.strip():
        source = f"${TOKEN_VARIABLE}" if given is None else "--api-key"
        raise ValueError(f"The token is blank. Give one, or leave out {source}.")
    return token and token.strip()


def carries_token(authorization: str, token: str) -> bool:
    """Whether an Authorization header holds this bearer token."""
    scheme, _, given = authorization.partition(" ")
    return scheme.lower() == "bearer" and secrets.compare_digest(given.strip().encode(), token.encode())
