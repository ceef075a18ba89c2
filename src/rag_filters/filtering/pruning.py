"""Keeping the sentences that the scorer attended to, with what they need to be understood."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise

from rag_filters.filtering.attention import Attention, Span
from rag_filters.filtering.selection import Cut
from rag_filters.text.segments import Segment, refers_back, split

# A sentence stays if its share of the best one's attention, times its document's score, reaches this.
# It is the lowest value tried that removes half of the text on each validation set.
_LEAST_WORTH = 0.1

_GAP = "[...]"
_ITEM = re.compile(r"(?:[-*+•]|\d{1,3}[.)])\s")


def pruned_spans(text: str, attention: Attention, score: float) -> tuple[Span, ...]:
    """The parts of a document to keep. Its best sentence always stays, and a likelier document keeps more."""
    segments = split(text)
    sums = attention.sums([one.start for one in segments])
    if not (best := max(sums, default=0)):
        return ((0, len(text)),)
    chosen = [i for i, own in enumerate(sums) if own == best or own / best * score >= _LEAST_WORTH]
    return tuple(spans_with_context(text, segments, chosen))


def spans_with_context(text: str, segments: Sequence[Segment], chosen: Sequence[int]) -> list[Span]:
    """The spans of some segments and of those that they need. Neighbours share a span."""
    texts = [text[one.start : one.end] for one in segments]
    wanted = set(chosen).union(*(_introduced(i, segments, texts) for i in chosen))
    kept = wanted.union(*(needs for i, needs in enumerate(_needs(segments, texts)) if i in wanted))
    if len(kept) == len(segments):
        return [(0, len(text))]
    starts = (segments[i].start for i in sorted(kept) if i - 1 not in kept)
    return list(zip(starts, (segments[i].end for i in sorted(kept) if i + 1 not in kept), strict=True))


def joined(text: str, spans: Sequence[Span]) -> str:
    r"""The spans' text, with a mark in each gap that leaves tables and lines whole.

    >>> joined("One. Two. Three.", [(0, 4), (10, 16)]), joined("|a|\n|b|\n|c|", [(0, 3), (8, 11)])
    ('One. [...] Three.', '|a|\n| [...] |\n|c|')
    """
    parts = [text[spans[0][0] : spans[0][1]]]
    for (_, end), (start, last) in pairwise(spans):
        lines = re.split(r"\r\n?|\n", text[end:start])
        if len(lines) == 1:
            mark = f" {_GAP} "
        elif len(lines) > 2 and all("|" in line for line in lines[1:-1]) and "|" in text[start:last].splitlines()[0]:
            mark = f"\n| {_GAP} |\n"
        else:
            mark = f"\n\n{_GAP}\n\n"
        parts += [mark, text[start:last]]
    return "".join(parts)


def _introduced(at: int, segments: Sequence[Segment], texts: Sequence[str]) -> Iterator[int]:
    """What follows a heading, a table's header or a colon. A list or a table comes whole."""
    if segments[at].kind not in ("heading", "header") and not texts[at].endswith(":"):
        return
    for following in range(at + 1, len(segments)):
        in_block = segments[following].kind in ("header", "row") or _ITEM.match(texts[following])
        if in_block or following == at + 1:
            yield following
        if not in_block:
            return


def _needs(segments: Sequence[Segment], texts: Sequence[str]) -> Iterator[set[int]]:
    """For each segment: its heading, its table's header, the line that announces it, and its pronoun's antecedent."""
    heading: set[int] = set()
    header: set[int] = set()
    lead: set[int] = set()
    subject: set[int] = set()
    for at, (segment, text) in enumerate(zip(segments, texts, strict=True)):
        heading = {at} if segment.kind == "heading" else heading
        header = {at} if segment.kind == "header" else header if segment.kind == "row" else set()
        lead = lead if segment.kind in ("header", "row", "code") or _ITEM.match(text) else set()
        # In a run of sentences that each say "she", the name is in front of the first.
        pronoun = at > 0 and segment.kind == "sentence" and refers_back(text)
        yield heading | header | lead | ({at - 1} | subject if pronoun else set())
        subject = subject if pronoun else {at} | header
        lead = {at} if text.endswith(":") else lead


def cuts(text: str, attention: Attention, score: float, graded: bool = False) -> list[Cut]:
    """The ways to return a document, shortest first."""
    return [Cut(pruned_spans(text, attention, score), score)]
