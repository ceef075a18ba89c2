"""The commands of `rag-filters-train`, by subject."""
