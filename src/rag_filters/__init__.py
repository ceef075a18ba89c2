"""Drop the retrieved documents that do not matter, and answer from the rest with citations."""

from rag_filters.filtering.filter import CrossAttentionFilter
from rag_filters.filtering.results import FilterResult, ScoredPassage
from rag_filters.passages import Citation, Passage
from rag_filters.summarizing.results import Summary, SummarySentence
from rag_filters.summarizing.summarizer import HQFSSummarizer

__all__ = [
    "Citation",
    "CrossAttentionFilter",
    "FilterResult",
    "HQFSSummarizer",
    "Passage",
    "ScoredPassage",
    "Summary",
    "SummarySentence",
]
