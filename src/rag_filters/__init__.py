"""Drop the retrieved documents that do not matter, by reading a summarizer's cross-attention."""

from rag_filters.filtering.filter import CrossAttentionFilter
from rag_filters.filtering.results import FilterResult, ScoredPassage
from rag_filters.passages import Passage

__all__ = ["CrossAttentionFilter", "FilterResult", "Passage", "ScoredPassage"]
