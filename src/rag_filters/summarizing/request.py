"""A call's query and texts as the models can read them, and the way back to the caller's offsets."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from rag_filters.filtering.attention import Attention
from rag_filters.filtering.results import Evidence
from rag_filters.passages import Citation, Passage, check_size
from rag_filters.summarizing.hqfs.inputs import PARAGRAPH_TOKENS, Query
from rag_filters.summarizing.results import Options, Reason, SummarySentence
from rag_filters.text.pages import Page, read_page
from rag_filters.text.readability import ReadableText
from rag_filters.text.segments import split

if TYPE_CHECKING:
    from rag_filters.summarizing.runtime import SummarizerRuntime

# A retriever's chunk stays whole, so that the filter's cached result for it is reused. A section fits one window.
_MAX_UNSPLIT, _MAX_SECTION, _MIN_SECTION = 6000, 1400, 300

# Where a part of a source lies, and that part as the filter reads it.
Section = tuple[Citation, Passage]


@dataclass(frozen=True)
class SummaryRequest:
    """A validated call to the summarizer.

    Attributes:
        query: The query, with what it asks for.
        options: How to answer.
        pages: The caller's texts without their markup.
        passages: The pages as the filter reads them. One that cannot be read has no text.
        sources: The same with only the names that an answer may show.
        multilingual: Whether the multilingual filter must read them.
        declined: The reason, should there be no answer.
        notes: Warnings for the caller. More may be added while answering.
        dropped: Our generator's sentences that `unsupported="drop"` takes out. They are added while answering.
    """

    query: Query
    options: Options
    pages: Sequence[Page]
    passages: list[Passage]
    sources: list[Passage]
    multilingual: bool = False
    declined: Reason = "no_answer"
    notes: list[str] = field(default_factory=list)
    dropped: list[SummarySentence] = field(default_factory=list)

    def cite(self, places: Iterable[Citation]) -> tuple[Citation, ...]:
        """Convert spans of `sources` to citations of the caller's texts."""
        return tuple(cited for p in places for cited in self.pages[p.index].cite(p.index, p.start, p.end))


def read_request(
    query: str | None, passages: Sequence[Passage], options: Options, runtime: "SummarizerRuntime"
) -> SummaryRequest:
    """Take the markup off, and set aside what the models cannot read."""
    check_size([(query, list(passages))])
    pages = list(map(read_page, passages))
    visible = [page.passage for page in pages]
    legible = ReadableText.of(query or "", visible, lambda _: True)
    intent, english = runtime.stored.intents.read(legible.query or ""), legible.query is not None
    foreign = legible.without_footers().texts != [passage.text for passage in visible]
    multilingual = bool(runtime.stored.multilingual and options.mode == "auto" and foreign)
    if multilingual := multilingual and (intent.question or not english):
        legible = runtime.filter(multilingual=True).tokenizer.legible(query or "", visible)
        # The intent model only reads English, so treat any other query as a question that may need a paragraph.
        intent = intent if english else Query(legible.query or "", (), PARAGRAPH_TOKENS, True)
    read = [
        replace(passage, text=text if text and has_words else "")
        for passage, text, has_words in zip(visible, legible.texts, legible.has_words, strict=True)
    ]
    judged = legible.without_footers()
    problem = judged.problem("summarizer")
    notes = [problem + " Unreadable text is left out." * (legible.query is not None)] if problem else []
    declined: Reason = "unreadable" if problem and not any(judged.has_words) else "no_answer"
    return SummaryRequest(intent, options, pages, read, [p.public() for p in read], multilingual, declined, notes)


def cut_sections(passages: Sequence[Passage]) -> Iterator[Section]:
    """Cut long passages into sections. Each starts at a heading where it can, and carries the headings above it.

    Read as one document, a long text loses its headings after the first window, and its score is marked down for having
    many windows. A question on it would be declined where the same question on its chunks is answered.
    """
    for index, passage in enumerate(passages):
        if len(passage.text) <= _MAX_UNSPLIT:
            yield Citation(index, 0, len(passage.text)), passage
            continue
        segments, first = split(passage.text), 0
        for last, following in enumerate([*segments[1:], None]):
            start, end = segments[first].start, segments[last].end
            at_heading = following and following.kind == "heading" and end - start >= _MIN_SECTION
            if (
                not following
                or at_heading
                or (following.end - start > _MAX_SECTION and segments[last].kind != "heading")
            ):
                above = segments[first].headings[: -1 if segments[first].kind == "heading" else None]
                yield (
                    Citation(index, start, end),
                    replace(passage, text=passage.text[start:end], section=(*passage.section, *above)),
                )
                first = last + 1


def in_source(evidence: Evidence, sections: Sequence[Section]) -> Evidence:
    """Map the filter's result for a section back to its source's index and offsets."""
    span, attention = sections[evidence.source][0], evidence.attention
    return Evidence(
        span.index,
        evidence.raw_score,
        Attention(tuple(start + span.start for start in attention.starts), attention.weights),
    )
