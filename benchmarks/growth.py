"""Time the work on text at 1, 10 and 100 times a size, on ordinary and on awkward input. No model is loaded."""

import argparse
import re
import time
from collections.abc import Callable

from reporting import table

from rag_filters import FilterResult, Passage, ScoredPassage
from rag_filters.filtering.attention import Attention
from rag_filters.filtering.copies import find_copies
from rag_filters.filtering.pruning import cuts
from rag_filters.filtering.selection import Candidate, Selection
from rag_filters.summarizing.hqfs.sentences import read_sentences
from rag_filters.text.readability import ReadableText


def repeated(unit: str, opening: str = "", closing: str = "") -> Callable[[int], str]:
    """A text of about so many characters."""
    return lambda size: opening + unit * (size // len(unit)) + closing


SHAPES = {
    "Prose": repeated('The kiln (it is "hot") is fired on Tuesdays. It cools.\n'),
    "Two languages": repeated("The kiln is fired today.\nLe four est allumé tous les mardis.\n"),
    "Combining marks": repeated("\u0316\u0301", "a"),
    "A long heading": lambda size: "# " + "kiln " * (size // 10) + "\n" + "It is hot. " * (size // 22),
    "A long table header": lambda size: (
        "|" + "a|" * (size // 8) + "\n|" + "-|" * (size // 8) + "\n" + "|1|2|\n" * (size // 12)
    ),
    "Items that end in a colon": repeated("- x:\n"),
    "Numbered steps": repeated("1. Load it.\n\n2. Heat it.\n\n"),
    "Deep indentation": repeated("".join(f"{' ' * 2 * depth}- It is hot.\n" for depth in range(20))),
    "CSV": repeated("Kendal,7,36\n"),
    "JSON": repeated('{"name": "Shed", "price": 410}, ', "[", "]"),
    "Open brackets and quotes": repeated('[( "a. `b **c '),
    "White space": repeated(" \t", "a-", "b"),
    "Blank lines": repeated("\n", "a = 1", "b"),
    "One word": repeated("x"),
}


def seconds(text: str) -> float:
    """Clean, prune under a budget, compare, show and read for a summary. Attention falls on every seventh word."""
    began, passage = time.process_time(), Passage(text)
    ReadableText.of("When?", [passage], str.isascii)
    starts = tuple(word.start() for word in re.finditer(r"\w+", text))
    attention = Attention(starts, tuple(float(at % 7 == 0) / (1 + at % 5) for at in range(len(starts))))
    candidate = Candidate(tuple(cuts(text, attention, 0.5, graded=True)), copies=find_copies([passage])[0])
    scored = (ScoredPassage(0, passage, 0.5),)
    FilterResult(scored, 0.1, Selection(prune=True), _candidates=(candidate,), _attention=(attention,))._repr_html_()
    read_sentences([passage])
    return time.process_time() - began


def main() -> None:
    """Run the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=2000, help="the smallest text's characters")
    size = parser.parse_args().size
    seconds(SHAPES["Prose"](size))
    rows = []
    for name, make in SHAPES.items():
        times = [seconds(make(size * factor)) for factor in (1, 10, 100)]
        rows.append([name, *(f"{1000 * one:,.0f}" for one in times), f"{times[2] / times[1]:.1f}"])
    table("Growth", ["Input", "1 x (ms)", "10 x (ms)", "100 x (ms)", "The last step's ratio"], rows)


if __name__ == "__main__":
    main()
