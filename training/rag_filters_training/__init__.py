"""Commands that make the models of `rag_filters`. Use them through `rag-filters-train`."""
