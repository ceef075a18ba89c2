"""`python -m rag_filters_training`, which is what `accelerate launch -m` runs."""

from rag_filters_training.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
