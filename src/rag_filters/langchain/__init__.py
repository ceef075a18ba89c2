"""The filter and the summarizer for LangChain."""

try:
    import langchain_core  # noqa: F401
except ModuleNotFoundError as error:
    raise ImportError("rag_filters.langchain needs the 'langchain' extra: rag-filters[langchain].") from error

from rag_filters.langchain.chain import HQFSChain
from rag_filters.langchain.compressor import CrossAttentionDocumentCompressor

__all__ = ["CrossAttentionDocumentCompressor", "HQFSChain"]
