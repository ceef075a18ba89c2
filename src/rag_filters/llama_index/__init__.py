"""The filter and the summarizer for LlamaIndex."""

try:
    import llama_index.core  # noqa: F401
except ModuleNotFoundError as error:
    raise ImportError("rag_filters.llama_index needs the 'llama-index' extra: rag-filters[llama-index].") from error

from rag_filters.llama_index.engine import build_query_engine
from rag_filters.llama_index.evaluator import SupportEvaluator
from rag_filters.llama_index.postprocessor import CrossAttentionPostprocessor
from rag_filters.llama_index.synthesizer import HQFSSynthesizer

__all__ = ["CrossAttentionPostprocessor", "HQFSSynthesizer", "SupportEvaluator", "build_query_engine"]
