"""`python -m rag_filters` is the `rag-filters` command."""

from rag_filters.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())
