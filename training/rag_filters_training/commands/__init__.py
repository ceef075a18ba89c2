"""One module for each command of `rag-filters-train`."""
