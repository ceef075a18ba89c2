"""From passages to distinct sentences, each with its section and its place in the input."""

import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property

from rag_filters.passages import Citation, Passage
from rag_filters.summarizing.results import SummarySentence
from rag_filters.text.cleaning import clean, without_markup
from rag_filters.text.quotations import is_mark, label
from rag_filters.text.segments import pieces
from rag_filters.text.tables import named_cells
from rag_filters.text.units import Outline, Unit
from rag_filters.text.words import stems

# A transcriber's marks and a speaker's fillers. "5 um" is a length.
FILLER = re.compile(
    r"\{(?:disfmarker|vocalsound|nonvocalsound|gap|pause|comment)\}|(?<!\d )\b(?:[Uu][hm]|Mm-hmm)\b(?!-)(?: ?,)?"
)
_LOOSE = re.compile(r" (?=[,.?!;](?: |$)|'(?:s|t|m|d|re|ve|ll)\b)")
_OPENING, _ENDING = re.compile(r"""["'`\u201c]?[^\Wa-z]"""), re.compile(r"[.!?]\W*$")
_WORD = re.compile(r"[^\W_]")
_LONGEST_MEAN_STEP = 200


@dataclass(frozen=True)
class Sentence:
    """A sentence, list item, table row or block of code.

    Attributes:
        citation: Where it is.
        verbatim: The text there.
        text: What the models read: one line with no markup, in which a row's cells follow their columns' names.
        title: Its passage's title.
        headings: The names of the sections that it is in, outermost first.
        speaker: Who says it, in a transcript.
        context: The headings, the lead-in, the outer items and the table's header that govern it in its text.
        lead_in: Those of them that are sentences, as the models read them.
        outer: The names that govern it and are not in its text: its document's, among several, and its sections'.
        section: Its section's number, from 1, among those with the same title.
        prose: Whether it is running text, whose line breaks mean nothing.
        procedure: For a step, where the steps that it belongs to start.
        fragment: Whether it is part of an overlong sentence, or of one that a splitter cut.
    """

    citation: Citation
    verbatim: str
    text: str
    title: str = ""
    headings: tuple[str, ...] = ()
    speaker: str = ""
    context: tuple[SummarySentence, ...] = ()
    lead_in: str = ""
    outer: str = ""
    section: int = 1
    prose: bool = False
    procedure: int | None = None
    fragment: bool = False

    @property
    def heading(self) -> str:
        """The title and the section names as one line."""
        return ", ".join(dict.fromkeys(filter(None, (self.title, *self.headings))))

    @property
    def label(self) -> str:
        """The heading and the speaker."""
        return ", ".join(filter(None, (self.heading, self.speaker)))

    @property
    def labelled(self) -> str:
        """The text behind its label, for a model that reads one sentence at a time."""
        return f"{self.label}: {self.text}" if self.label else self.text

    @property
    def led(self) -> str:
        """The text behind its lead-in, as the checker reads it."""
        return f"{self.lead_in} {self.text}".lstrip()

    @cached_property
    def stems(self) -> list[str]:
        """Its content words."""
        return stems(self.text)

    @property
    def quoted(self) -> SummarySentence:
        """The sentence itself, as part of an answer."""
        return SummarySentence(self.verbatim, True, (self.citation,))


def read_sentences(passages: Sequence[Passage]) -> list[Sentence]:
    """Every sentence in input order, less those that overlapping chunks repeat, whole or in part."""
    outlines = [Outline(passage.text) for passage in passages]
    several = len({passage.name for passage in passages if passage.text}) > 1
    turns = Counter(
        segment.speaker
        for passage, own in zip(passages, outlines, strict=True)
        for segment in own.segments
        if segment.speaker and passage.text.startswith(f"{segment.speaker}", segment.start)
    )
    # "Note: ..." opens one line, and a speaker several.
    speakers = {name for name, count in turns.items() if count > 1}
    by_passage = [list(_sentences(i, passages[i], own, speakers, several)) for i, own in enumerate(outlines)]
    numbers: dict[str, dict[tuple[str, ...], int]] = defaultdict(dict)
    return [
        replace(one, section=numbers[one.title].setdefault(one.headings, len(numbers[one.title]) + 1))
        for one in _distinct(_without_fragments(by_passage))
    ]


def _sentences(index: int, passage: Passage, outline: Outline, speakers: set[str], named: bool) -> Iterator[Sentence]:
    segments, title, outer = outline.segments, clean(passage.name), label([passage.name * named, *passage.section])
    only_headings = all(segment.kind == "heading" for segment in segments)
    quoted = cache(
        lambda at: SummarySentence(outline.part(at), True, (Citation(index, segments[at].start, segments[at].end),))
    )
    plain = cache(lambda at: without_markup(clean(outline.part(at))))
    procedures = {at: segments[unit.parts.start].start for unit in _procedures(outline) for at in unit.parts}
    for at, segment in enumerate(segments):
        heads_rows = segment.kind == "header" and any(one.kind == "row" for one in segments[at + 1 : at + 2])
        if heads_rows or is_mark(outline, at) or (segment.kind == "heading" and not only_headings):
            continue
        governing = outline.context(at)
        header = next((outline.part(other) for other in governing if segments[other].kind == "header"), "")
        context = tuple(map(quoted, governing))
        lead_in = " ".join(plain(other) for other in governing[-3:] if segments[other].kind == "sentence")
        speaker = segment.speaker if segment.speaker in speakers else ""
        headings = tuple(map(clean, (*passage.section, *segment.headings)))
        for start, end in pieces(passage.text, segment.start, segment.end):
            verbatim = passage.text[start:end]
            text = _row(header, verbatim) if header else verbatim
            text = without_fillers(without_markup(clean(without_speaker(text, speaker))))
            if _WORD.search(text):
                cut = (start, end) != (segment.start, segment.end) or _is_cut(outline, at, text)
                cited, form = Citation(index, start, end), (segment.kind == "sentence", procedures.get(at), cut)
                yield Sentence(cited, verbatim, text, title, headings, speaker, context, lead_in, outer, 1, *form)


def _is_cut(outline: Outline, at: int, text: str) -> bool:
    """Whether a sentence lacks its start or its end. A short item or a turn of speech needs no capital or stop."""
    loose = ("turn", "entry") if len(text) <= _LONGEST_MEAN_STEP else ("turn",)
    if outline.segments[at].kind != "sentence" or any(one.kind in loose for one in outline.around[at]):
        return False
    after_end = at > 0 and (outline.segments[at - 1].kind != "sentence" or _ENDING.search(outline.part(at - 1)))
    return not (_ENDING.search(text) and (after_end or _OPENING.match(text)))


def _procedures(outline: Outline) -> Iterator[Unit]:
    """A contract's clauses are numbered too, but they are longer than steps."""
    for unit in (unit for unit in outline.units if unit.kind == "steps"):
        size = outline.segments[unit.parts[-1]].end - outline.segments[unit.parts.start].start
        if size <= _LONGEST_MEAN_STEP * len(outline.items(unit)):
            yield unit


def _row(header: str, row: str) -> str:
    cells = [f"{name}: {cell}" if name else cell for name, cell in named_cells(header, row)]
    return "; ".join(cells) + "." if cells else row


def is_speech(sentences: Sequence[Sentence]) -> bool:
    """Whether most of some sentences have a speaker."""
    return 2 * sum(bool(sentence.speaker) for sentence in sentences) > len(sentences)


def without_speaker(text: str, speaker: str) -> str:
    """What follows the name that opens a turn."""
    return re.sub(rf"^{re.escape(speaker)}(?: \([^()]*\))?: ", "", text) if speaker else text


def without_fillers(text: str) -> str:
    """One line with no transcriber's marks, and no space in front of its punctuation."""
    return _LOOSE.sub("", " ".join(FILLER.sub("", text).split()))


def _without_fragments(by_passage: list[list[Sentence]]) -> Iterator[Sentence]:
    """A chunk may start or end in the middle of a sentence that its neighbour holds whole."""
    forwards = sorted((one.title, one.text) for own in by_passage for one in own)
    backwards = sorted((title, text[::-1]) for title, text in forwards)

    def is_part(title: str, text: str, known: list[tuple[str, str]]) -> bool:
        at = bisect_right(known, (title, text))
        return at < len(known) and known[at][0] == title and known[at][1].startswith(text)

    for own in by_passage:
        for one in own:
            cut_off = one is own[-1] and one.text[-1] not in ".!?" and is_part(one.title, f"{one.text} ", forwards)
            if not cut_off and not (one is own[0] and is_part(one.title, f" {one.text}"[::-1], backwards)):
                yield one


def _distinct(sentences: Iterator[Sentence]) -> Iterator[Sentence]:
    """The same words under another heading, or from another speaker, say something else."""
    seen: dict[tuple[str, str], set[tuple[tuple[str, ...], str]]] = defaultdict(set)
    for one in sentences:
        places, place = seen[one.title, one.text], (one.headings[-1:], one.speaker)
        if not places or (any(place) and places.isdisjoint({place, ((), "")})):
            places.add(place)
            yield one
