"""A summary as HTML, with each citation linked to its highlighted source."""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from rag_filters.display.pages import as_text, view
from rag_filters.passages import Passage

# How many characters of a long source are shown on either side of a citation.
_CONTEXT = 400


# A source's index, and a start and an end in its text.
Place = tuple[int, int, int]


class AnswerLine(NamedTuple):
    """A sentence of an answer, with the white space before it and the spans of the words that count against it."""

    gap: str
    text: str
    supported: bool = True
    citations: Sequence[Place] = ()
    doubted: Sequence[tuple[int, int]] = ()


def summary_html(sentences: Sequence[AnswerLine], passages: Sequence[Passage]) -> str:
    """The view of an answer and of the sources that it cites."""
    cited = dict.fromkeys(place for sentence in sentences for place in sentence.citations if passages)
    numbers = {place: number for number, place in enumerate(cited, 1)}
    # Anchors must be unique, since one notebook may show many summaries.
    prefix = uuid.uuid4().hex[:8]
    answer = [as_text(sentence.gap) + _sentence_html(sentence) for sentence in sentences]
    for position, sentence in enumerate(sentences):
        links = (numbers[place] for place in sentence.citations if place in numbers)
        answer[position] += "".join(f' <a href="#source-{prefix}-{number}">[{number}]</a>' for number in links)
    cards = []
    for index in sorted({place[0] for place in cited}):
        passage, source_numbers = passages[index], {place: n for place, n in numbers.items() if place[0] == index}
        names = "".join(f"<span>{as_text(str(name))}</span>" for name in (passage.heading, passage.id) if name)
        body = "".join(_highlighted(passage.text, source_numbers, prefix))
        cards.append(f'<article><header><b>Source {index}</b>{names}</header><p class="body">{body}</p></article>')
    return view(f'<p class="body answer">{"".join(answer)}</p>{"".join(cards)}')


def _sentence_html(line: AnswerLine) -> str:
    if line.supported:
        return as_text(line.text)
    edges = [0, *(edge for span in line.doubted for edge in span), len(line.text)]
    pieces = (as_text(line.text[start:end]) for start, end in pairwise(edges))
    words = "".join(f'<span class="doubted">{piece}</span>' if i % 2 else piece for i, piece in enumerate(pieces))
    return f'<span class="unsupported">{words}</span> <b>(unsupported)</b>'


def _highlighted(text: str, numbers: Mapping[Place, int], prefix: str) -> Iterator[str]:
    def around(gap: str) -> str:
        return as_text(gap if len(gap) < 3 * _CONTEXT else f"{gap[:_CONTEXT]} [...] {gap[-_CONTEXT:]}")

    position = 0
    for (_, cited_start, end), number in sorted(numbers.items()):
        start = max(cited_start, position)
        yield around(text[position:start])
        yield f'<sup>{number}</sup><mark id="source-{prefix}-{number}">{as_text(text[start:end])}</mark>'
        position = max(position, end)
    yield around(text[position:])
