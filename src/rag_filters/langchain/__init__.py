"""The filter and the summarizer for LangChain."""

from typing import TYPE_CHECKING

try:
    import langchain_core  # noqa: F401
except ModuleNotFoundError as error:
    raise ImportError("rag_filters.langchain needs the 'langchain' extra: rag-filters[langchain].") from error

from rag_filters.langchain.chain import HQFSChain
from rag_filters.langchain.compressor import CrossAttentionDocumentCompressor

if TYPE_CHECKING:
    from rag_filters.langchain.middleware import FilterMiddleware as FilterMiddleware

__all__ = ["CrossAttentionDocumentCompressor", "HQFSChain"]


def __getattr__(name: str) -> object:
    """Import `FilterMiddleware` on first use. It needs the `langchain` package, which the other classes do not."""
    if name != "FilterMiddleware":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from rag_filters.langchain.middleware import FilterMiddleware

    return FilterMiddleware
