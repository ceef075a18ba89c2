"""What the benchmarks share: Markdown tables, intervals, and results that outlive a killed run."""

import argparse
import tempfile
from collections.abc import Iterable, Sequence
from pathlib import Path

from rag_filters_training.common.reports import estimate


def table(title: str, columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """Print Markdown."""
    lines = ("| " + " | ".join(row) + " |" for row in (columns, ["---"] * len(columns), *rows))
    print(f"### {title}\n\n" + "\n".join(lines) + "\n", flush=True)


def cell(value: float | None, ends: tuple[float, float] | None = None) -> str:
    """A percentage, with its interval."""
    if value is None:
        return "-"
    return f"{100 * value:.1f}" + (f" ({100 * ends[0]:.1f} to {100 * ends[1]:.1f})" if ends else "")


def mean_cell(values: Sequence[float]) -> str:
    """A mean as a percentage, with its 95% bootstrap interval."""
    value, *ends = estimate(values)
    return cell(value, tuple(ends))


def data_parser(description: str) -> argparse.ArgumentParser:
    """The data folder, the number of queries and the cache."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path, help="holds relevance/test/NAME.jsonl.gz and qfs/NAME.SPLIT.jsonl.gz")
    parser.add_argument("--queries", type=int, default=100, help="how many of each set")
    parser.add_argument("--cache", type=Path, default=Path(tempfile.gettempdir(), "rag-filters-results"))
    return parser
