"""Labelled lists whose relevant documents have their evidence marked by offsets."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from rag_filters.data.examples import Example
from rag_filters.data.textfiles import json_lines, read_text
from rag_filters.passages import Passage
from rag_filters.text.lines import Span


@dataclass(frozen=True)
class Marked:
    """A relevant document, with the spans that answer the query."""

    query: str
    passage: Passage
    spans: tuple[Span, ...]

    @property
    def rest(self) -> str:
        """The text with its evidence taken out.

        >>> Marked("When?", Passage("It rains. On Tuesday. It dries."), ((10, 22),)).rest
        'It rains. It dries.'
        """
        text = self.passage.text
        for start, end in self.spans:
            text = text[:start] + "\0" * (end - start) + text[end:]
        return text.replace("\0", "")


def read_marked(path: Path) -> Iterator[Marked]:
    """The documents of an example file that have `"evidence": [[start, end], ...]`."""
    for where, row in json_lines(read_text(path), str(path)):
        if not isinstance(row, dict) or "docs" not in row:
            continue
        example = Example.parse(row, where)
        for passage, document in zip(example.passages, row["docs"], strict=True):
            if spans := document.get("evidence"):
                if not all(_is_span(one, len(passage.text)) for one in spans):
                    raise ValueError(f'{where}: "evidence" must be a list of [start, end] offsets into "text".')
                yield Marked(example.query, passage, tuple((start, end) for start, end in spans))


def _is_span(value: object, length: int) -> bool:
    return isinstance(value, list) and list(map(type, value)) == [int, int] and 0 <= value[0] < value[1] <= length
