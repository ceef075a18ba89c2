"""One process that filters for many apps over HTTP. Use it through `rag-filters serve`."""
