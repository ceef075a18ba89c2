"""What one server accepts."""

from dataclasses import asdict, dataclass

from rag_filters.checks import check_count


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
