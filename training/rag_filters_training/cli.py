"""The `rag-filters-train` command."""

import argparse
from collections.abc import Sequence

from rag_filters.console.printing import add_commands, run_command
from rag_filters_training.commands import building, code, hqfs, own_data

_EXTRAS = {
    **dict.fromkeys(("accelerate", "matplotlib", "nltk", "peft", "rouge_score", "scipy", "spacy"), "train"),
    **dict.fromkeys(("bs4", "langchain_community", "langchain_text_splitters", "llama_index", "pypdf"), "labelled"),
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run `rag-filters-train`."""
    parser = argparse.ArgumentParser(prog="rag-filters-train", description="Make models for rag-filters.")
    add_commands(parser, building, own_data, code, hqfs)
    try:
        return run_command(parser, argv)
    except ModuleNotFoundError as error:
        if not (extra := _EXTRAS.get(str(error.name).partition(".")[0])):
            raise
        parser.exit(1, f"{parser.prog}: error: {error}. Install it with: pip install 'rag-filters[{extra}]'\n")


if __name__ == "__main__":
    raise SystemExit(main())
