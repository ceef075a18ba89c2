"""The `rag-filters` command."""
