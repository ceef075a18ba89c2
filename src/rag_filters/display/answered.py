"""A summary as HTML, with each citation linked to its highlighted source."""

import re
import uuid
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from rag_filters.display.pages import as_text, view
from rag_filters.passages import Passage

# Of a long source, only so many characters are shown on either side of a citation.
_CONTEXT = 400
_TABLE_OR_CODE = re.compile(r"\||```|~~~")


# A source's index, and a start and an end in its text.
Place = tuple[int, int, int]


class Line(NamedTuple):
    """A sentence of an answer, with the white space in front of it. Its line breaks count if it is laid out."""

    text: str
    supported: bool
    citations: Sequence[Place]
    laid_out: bool = False


def summary_html(sentences: Sequence[Line], passages: Sequence[Passage]) -> str:
    """The view of an answer and of the sources that it cites."""
    cited = dict.fromkeys(one for sentence in sentences for one in sentence.citations if passages)
    numbers = {one: number for number, one in enumerate(cited, 1)}
    # One notebook may show many summaries.
    prefix = uuid.uuid4().hex[:8]
    answer = [as_text(one.text if one.laid_out else _unwrapped(one.text)) for one in sentences]
    for at, sentence in enumerate(sentences):
        if not sentence.supported:
            answer[at] = f'<span class="unsupported">{answer[at]}</span> <b>(unsupported)</b>'
        own = (numbers[one] for one in sentence.citations if one in numbers)
        answer[at] += "".join(f' <a href="#source-{prefix}-{number}">[{number}]</a>' for number in own)
    cards = []
    for index in sorted({one[0] for one in cited}):
        passage, own_numbers = passages[index], {one: n for one, n in numbers.items() if one[0] == index}
        names = "".join(f"<span>{as_text(str(name))}</span>" for name in (passage.heading, passage.id) if name)
        body = "".join(_highlighted(passage.text, own_numbers, prefix))
        cards.append(f'<article><header><b>Source {index}</b>{names}</header><p class="body">{body}</p></article>')
    return view(f'<p class="body answer">{"".join(answer)}</p>{"".join(cards)}')


def _unwrapped(chunk: str) -> str:
    """A quoted sentence without its source's line breaks."""
    return chunk if _TABLE_OR_CODE.search(chunk) else re.sub(r"(?<=\S)\s+", " ", chunk)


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
