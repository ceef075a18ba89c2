"""A summary as HTML, with each citation linked to its highlighted source."""

import uuid
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from rag_filters.display.pages import as_text, view
from rag_filters.passages import Passage

# Of a long source, only so many characters are shown on either side of a citation.
_CONTEXT = 400


# A source's index, and a start and an end in its text.
Place = tuple[int, int, int]


class AnswerLine(NamedTuple):
    """A sentence of an answer, with the white space in front of it, and the spans of the words that are doubted."""

    gap: str
    text: str
    supported: bool = True
    citations: Sequence[Place] = ()
    doubted: Sequence[tuple[int, int]] = ()


def summary_html(sentences: Sequence[AnswerLine], passages: Sequence[Passage]) -> str:
    """The view of an answer and of the sources that it cites."""
    cited = dict.fromkeys(one for sentence in sentences for one in sentence.citations if passages)
    numbers = {one: number for number, one in enumerate(cited, 1)}
    # One notebook may show many summaries.
    prefix = uuid.uuid4().hex[:8]
    answer = [as_text(one.gap) + _with_doubts(one) for one in sentences]
    for at, sentence in enumerate(sentences):
        own = (numbers[one] for one in sentence.citations if one in numbers)
        answer[at] += "".join(f' <a href="#source-{prefix}-{number}">[{number}]</a>' for number in own)
    cards = []
    for index in sorted({one[0] for one in cited}):
        passage, own_numbers = passages[index], {one: n for one, n in numbers.items() if one[0] == index}
        names = "".join(f"<span>{as_text(str(name))}</span>" for name in (passage.heading, passage.id) if name)
        body = "".join(_highlighted(passage.text, own_numbers, prefix))
        cards.append(f'<article><header><b>Source {index}</b>{names}</header><p class="body">{body}</p></article>')
    return view(f'<p class="body answer">{"".join(answer)}</p>{"".join(cards)}')


def _with_doubts(line: AnswerLine) -> str:
    if line.supported:
        return as_text(line.text)
    edges = [0, *(edge for span in line.doubted for edge in span), len(line.text)]
    pieces = (as_text(line.text[start:end]) for start, end in pairwise(edges))
    words = "".join(f'<span class="doubted">{piece}</span>' if at % 2 else piece for at, piece in enumerate(pieces))
    return f'<span class="unsupported">{words}</span> <b>(unsupported)</b>'


def _highlighted(text: str, numbers: Mapping[Place, int], prefix: str) -> Iterator[str]:
    def around(gap: str) -> str:
        return as_text(gap if len(gap) < 3 * _CONTEXT else f"{gap[:_CONTEXT]} [...] {gap[-_CONTEXT:]}")

    done = 0
    for (_, first, end), number in sorted(numbers.items()):
        start = max(first, done)
        yield around(text[done:start])
        yield f'<sup>{number}</sup><mark id="source-{prefix}-{number}">{as_text(text[start:end])}</mark>'
        done = max(done, end)
    yield around(text[done:])
