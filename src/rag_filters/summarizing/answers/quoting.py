"""Answering a question with the units of text that the filter attended to."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from heapq import nlargest
from itertools import groupby
from operator import add
from typing import NamedTuple

import numpy as np

from rag_filters.filtering.attention import Attention
from rag_filters.summarizing.results import Citation, SummarySentence
from rag_filters.text.cleaning import drop_invisible
from rag_filters.text.markup import without_markup
from rag_filters.text.scripts import unwrapped, word_count
from rag_filters.text.units import Excerpt, Outline
from rag_filters.text.words import stems

# A run starts at one of so many segments with most attention.
_STARTS = 40

# Attention spills onto a neighbour however short it is, so each segment must bring as much as this many words.
_LEAST_CHARGED = 6
_BULLET = re.compile(r"[-+*•] ")
# A typesetter's hyphen goes with its line break. A typed one may belong to the word.
_WRAP = re.compile(r"(?:(?<=\w)[\u2010\u00ad]|(?<=\w-))[ \t]*+\r?\n\s*+(?=\w)")
# reStructuredText: a role or a link with its target, and the second colon in front of a block.
_REFERENCE = re.compile(
    r"(?::[a-z:]{1,20}:(?=`[^`])|(?=`[^`]{1,200}`_))`([^`<]{1,200}?) ?(?:<[^`]{1,300}>)?`_{0,2}|(?<=:):+$"
)
_DIRECTIVE = re.compile(r"\.\. (?:_.*|[\w-]+::(?: +\S+)?)")


class Terms(NamedTuple):
    """What a quotation must be worth, in shares of the filter's attention.

    Attributes:
        words: The most in all. The first unit is quoted whatever its size.
        per_word: What each word must bring.
        further: What each quotation after the first must bring on top of that.
        other_part: The same for one that has words of the question which those before it lack.
        temperature: A document's share of the attention falls by a factor of e with each such step of its raw score.
    """

    words: int
    per_word: float
    further: float
    other_part: float
    temperature: float = 0.7


class Evidence(NamedTuple):
    """What the filter made of the source with this number, or of a part of it."""

    source: int
    raw_score: float
    attention: Attention


def quote(
    topic: Sequence[str], texts: Sequence[str], evidence: Sequence[Evidence], terms: Terms
) -> list[SummarySentence]:
    """The run of units that is worth most, with all that it needs, and then each further one that is worth enough."""
    outlines = {one.source: Outline(texts[one.source]) for one in evidence}
    masses = _masses(outlines, evidence, terms.temperature)
    said = {(source, at): " ".join(_part(outlines[source], at).split()) for source, at in masses}
    sizes = {
        source: [word_count(_part(own, at)) for at in range(len(own.segments))] for source, own in outlines.items()
    }
    taken: dict[int, set[int]] = {}
    room, unmet = terms.words, set(topic)
    asked = cache(lambda source, at: set(topic).intersection(stems(_part(outlines[source], at))))

    def offers(source: int, first: int) -> Iterator[tuple[float, int, int, set[int]]]:
        excerpt = Excerpt(outline := outlines[source])
        for last in range(first, len(outline.segments)):
            excerpt.add([last])
            new = excerpt.parts - taken.get(source, set())
            words = sum(sizes[source][at] for at in new)
            if words > room and (taken or last > first):
                return
            charged = sum(max(sizes[source][at], _LEAST_CHARGED) for at in new)
            worth = sum(masses.get((source, at), 0) for at in new) - terms.per_word * charged
            if taken:
                worth -= terms.other_part if any(asked(source, at) & unmet for at in new) else terms.further
            yield worth, source, words, new

    while masses:
        starts = nlargest(_STARTS, masses, key=masses.__getitem__)
        best = max((offer for start in starts for offer in offers(*start)), key=lambda offer: offer[0], default=None)
        if best is None or (taken and best[0] <= 0):
            break
        _, source, words, new = best
        taken.setdefault(source, set()).update(new)
        room, unmet = room - words, unmet.difference(*(asked(source, at) for at in new))
        # Overlapping chunks repeat each other.
        known = {said.get((source, at)) for at in new}
        masses = {place: mass for place, mass in masses.items() if said[place] not in known}
    content = (outlines[source].segments[at] for source, parts in taken.items() for at in parts)
    several = len({one.headings for one in content if one.kind != "heading"}) > 1
    return [one for source, parts in taken.items() for one in _quotations(source, outlines[source], parts, several)]


def _masses(
    outlines: Mapping[int, Outline], evidence: Sequence[Evidence], temperature: float
) -> dict[tuple[int, int], float]:
    """Each segment's share of all the attention."""
    raw = np.array([one.raw_score for one in evidence])
    shares = np.exp((raw - raw.max()) / temperature)
    masses: dict[tuple[int, int], float] = {}
    for one, share in zip(evidence, shares / shares.sum(), strict=True):
        sums = np.array(one.attention.sums([part.start for part in outlines[one.source].segments]))
        for at in np.flatnonzero(sums).tolist():
            masses[one.source, at] = masses.get((one.source, at), 0) + share * sums[at] / sums.sum()
    return masses


def _part(outline: Outline, at: int) -> str:
    return outline.text[outline.segments[at].start : outline.segments[at].end]


def _quotations(source: int, outline: Outline, parts: set[int], headings: bool) -> Iterator[SummarySentence]:
    """Each run of neighbours. A heading is left out, unless it asks a question or tells sections apart."""
    segments = outline.segments
    shown = [at for at in sorted(parts) if not _DIRECTIVE.fullmatch(_part(outline, at))]
    for at in shown[:]:
        leads = at + 1 in shown and segments[at + 1].kind != "heading"
        if segments[at].kind == "heading" and "?" not in _part(outline, at) and not (headings and leads):
            shown.remove(at)
    for number, (_, pairs) in enumerate(groupby(enumerate(shown or sorted(parts)), lambda pair: pair[1] - pair[0])):
        run = [at for _, at in pairs]
        text = _shown(outline, run[0]) + "".join(_gap(outline, at) + _shown(outline, at) for at in run[1:])
        citation = Citation(source, segments[run[0]].start, segments[run[-1]].end)
        gap = "\n" if number and segments[run[0]].kind == "row" else "\n\n"
        yield SummarySentence(
            _indent(outline, run[0]) * ("\n" in _part(outline, run[0])) + text, True, (citation,), gap
        )


def _shown(outline: Outline, at: int) -> str:
    """Prose on one line and without its markup. Rows and code stay as they are, backticks included."""
    segment, text = outline.segments[at], _part(outline, at)
    if segment.kind == "heading":
        return without_markup(segment.headings[-1])
    if segment.kind != "sentence":
        return drop_invisible(text).replace("\r\n", "\n")
    line = _REFERENCE.sub(
        lambda found: found[1] or "", " ".join(drop_invisible(_WRAP.sub("", unwrapped(text))).split())
    )
    bullet = line[:2] if _BULLET.match(line) else ""
    # A null, which no visible text has, stands in for each character of code while the markup is taken off.
    hidden = re.sub(r"(`+)[^`]*\1|`", lambda found: "\0" * len(found[0]), line)
    code = [own for own, mask in zip(line, hidden, strict=True) if mask == "\0"]
    prose = without_markup(hidden.removeprefix(bullet)).split("\0")
    return bullet + "".join(map(add, prose, [*code, ""])) if len(prose) == len(code) + 1 else line


def _gap(outline: Outline, at: int) -> str:
    """The white space in front of a segment, less the line break of a wrapped paragraph."""
    before, own = outline.segments[at - 1 : at + 1]
    breaks = min(outline.text.count("\n", before.end, own.start), 2)
    if not breaks or (own.kind == "sentence" and not any(at == one.parts.start for one in outline._blocks)):
        return " " * (before.end < own.start)
    return "\n" * breaks + _indent(outline, at)


def _indent(outline: Outline, at: int) -> str:
    """That of code, of a row or of a bullet."""
    segment = outline.segments[at]
    before = outline.text[max(segment.start - 80, 0) : segment.start].rpartition("\n")[2]
    kept = segment.kind in ("code", "header", "row")
    return before if kept and before.isspace() else ""
