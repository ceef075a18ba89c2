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
_STRAY_SPACE = re.compile(r" (?=[,.?!;](?: |$)|'(?:s|t|m|d|re|ve|ll)\b)")
_OPENING, _ENDING = re.compile(r"""["'`\u201c]?[^\Wa-z]"""), re.compile(r"[.!?]\W*$")
_WORD = re.compile(r"[^\W_]")
_MAX_MEAN_STEP = 200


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
        lead_in: The parts of `context` that are sentences, as the models read them.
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
        """The text with its label in front, for a model that reads one sentence at a time."""
        return f"{self.label}: {self.text}" if self.label else self.text

    @property
    def led(self) -> str:
        """The text with its lead-in in front, as the checker reads it."""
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
        for passage, outline in zip(passages, outlines, strict=True)
        for segment in outline.segments
        if segment.speaker and passage.text.startswith(f"{segment.speaker}", segment.start)
    )
    # A speaker's name opens several lines, while a label such as "Note:" opens only one.
    speakers = {name for name, count in turns.items() if count > 1}
    by_passage = [list(_sentences(i, passages[i], outline, speakers, several)) for i, outline in enumerate(outlines)]
    numbers: dict[str, dict[tuple[str, ...], int]] = defaultdict(dict)
    return [
        replace(s, section=numbers[s.title].setdefault(s.headings, len(numbers[s.title]) + 1))
        for s in _distinct(_without_fragments(by_passage))
    ]


def _sentences(index: int, passage: Passage, outline: Outline, speakers: set[str], named: bool) -> Iterator[Sentence]:
    segments, title, outer = outline.segments, clean(passage.name), label([passage.name * named, *passage.section])
    only_headings = all(segment.kind == "heading" for segment in segments)
    quoted = cache(
        lambda i: SummarySentence(outline.part(i), True, (Citation(index, segments[i].start, segments[i].end),))
    )
    plain = cache(lambda i: without_markup(clean(outline.part(i))))
    procedures = {i: segments[unit.parts.start].start for unit in _procedures(outline) for i in unit.parts}
    for i, segment in enumerate(segments):
        heads_rows = segment.kind == "header" and any(other.kind == "row" for other in segments[i + 1 : i + 2])
        if heads_rows or is_mark(outline, i) or (segment.kind == "heading" and not only_headings):
            continue
        governing = [place for place in outline.context(i) if not is_mark(outline, place)]
        header = next((outline.part(other) for other in governing if segments[other].kind == "header"), "")
        context = tuple(map(quoted, governing))
        lead_in = " ".join(plain(other) for other in governing[-3:] if segments[other].kind == "sentence")
        speaker = segment.speaker if segment.speaker in speakers else ""
        headings = tuple(map(clean, (*passage.section, *segment.headings)))
        for start, end in pieces(passage.text, segment.start, segment.end):
            verbatim = passage.text[start:end]
            text = _row_text(header, verbatim) if header else verbatim
            text = without_fillers(without_markup(clean(without_speaker(text, speaker))))
            if _WORD.search(text):
                cut = (start, end) != (segment.start, segment.end) or _is_cut(outline, i, text)
                cited, form = Citation(index, start, end), (segment.kind == "sentence", procedures.get(i), cut)
                yield Sentence(cited, verbatim, text, title, headings, speaker, context, lead_in, outer, 1, *form)


def _is_cut(outline: Outline, i: int, text: str) -> bool:
    """Whether a sentence lacks its start or its end. A short item or a turn of speech needs no capital or stop."""
    exempt = ("turn", "entry") if len(text) <= _MAX_MEAN_STEP else ("turn",)
    if outline.segments[i].kind != "sentence" or any(unit.kind in exempt for unit in outline.around[i]):
        return False
    after_end = i > 0 and (outline.segments[i - 1].kind != "sentence" or _ENDING.search(outline.part(i - 1)))
    return not (_ENDING.search(text) and (after_end or _OPENING.match(text)))


def _procedures(outline: Outline) -> Iterator[Unit]:
    """The numbered lists that are procedures. A contract's clauses are numbered too, but are longer than steps."""
    for unit in (unit for unit in outline.units if unit.kind == "steps"):
        size = outline.segments[unit.parts[-1]].end - outline.segments[unit.parts.start].start
        if size <= _MAX_MEAN_STEP * len(outline.items(unit)):
            yield unit


def _row_text(header: str, row: str) -> str:
    cells = [f"{name}: {cell}" if name else cell for name, cell in named_cells(header, row)]
    return "; ".join(cells) + "." if cells else row


def is_speech(sentences: Sequence[Sentence]) -> bool:
    """Whether most of the sentences have a speaker."""
    return 2 * sum(bool(sentence.speaker) for sentence in sentences) > len(sentences)


def without_speaker(text: str, speaker: str) -> str:
    """What follows the name that opens a turn."""
    return re.sub(rf"^{re.escape(speaker)}(?: \([^()]*\))?: ", "", text) if speaker else text


def without_fillers(text: str) -> str:
    """One line with no transcriber's marks, and no space in front of its punctuation."""
    return _STRAY_SPACE.sub("", " ".join(FILLER.sub("", text).split()))


def _without_fragments(by_passage: list[list[Sentence]]) -> Iterator[Sentence]:
    """Drop a chunk's first or last sentence if it is a cut-off part of one that another chunk holds whole."""
    forwards = sorted((s.title, s.text) for sentences in by_passage for s in sentences)
    backwards = sorted((title, text[::-1]) for title, text in forwards)

    def is_part(title: str, text: str, known: list[tuple[str, str]]) -> bool:
        index = bisect_right(known, (title, text))
        return index < len(known) and known[index][0] == title and known[index][1].startswith(text)

    for sentences in by_passage:
        for s in sentences:
            cut_off = s is sentences[-1] and s.text[-1] not in ".!?" and is_part(s.title, f"{s.text} ", forwards)
            if not cut_off and not (s is sentences[0] and is_part(s.title, f" {s.text}"[::-1], backwards)):
                yield s


def _distinct(sentences: Iterator[Sentence]) -> Iterator[Sentence]:
    """Drop repeated sentences. The same words under another heading, or from another speaker, are not a repeat."""
    seen: dict[tuple[str, str], set[tuple[tuple[str, ...], str]]] = defaultdict(set)
    for sentence in sentences:
        places, place = seen[sentence.title, sentence.text], (sentence.headings[-1:], sentence.speaker)
        if not places or (any(place) and places.isdisjoint({place, ((), "")})):
            places.add(place)
            yield sentence
