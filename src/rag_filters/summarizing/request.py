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

# A retriever's chunk stays whole, so that a filter's reading of it is used again. A section fits one window.
_LONGEST_WHOLE, _LONGEST_SECTION, _SHORTEST_SECTION = 6000, 1400, 300

# Where a part of a source lies, and that part as the filter reads it.
Section = tuple[Citation, Passage]


@dataclass(frozen=True)
class SummaryRequest:
    """A call that has been checked.

    Attributes:
        query: With what it asks for.
        options: How to answer.
        pages: The caller's texts without their markup.
        passages: Those as the filter reads them. One that cannot be read has no text.
        sources: The same with only the names that an answer may show.
        multilingual: Whether the multilingual filter must read them.
        declined: The reason, should there be no answer.
        notes: What the caller should be warned of. The work may add to them.
        dropped: The work adds our generator's sentences that `unsupported="drop"` takes out.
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
        """Places in `sources` as citations of the caller's texts."""
        return tuple(one for at in places for one in self.pages[at.index].cite(at.index, at.start, at.end))


def read_request(
    query: str | None, passages: Sequence[Passage], options: Options, runtime: "SummarizerRuntime"
) -> SummaryRequest:
    """Take the markup off, and set aside what the models cannot read."""
    check_size([(query, list(passages))])
    pages = list(map(read_page, passages))
    visible = [page.passage for page in pages]
    legible = ReadableText.of(query or "", visible, lambda _: True)
    asked, english = runtime.stored.intents.read(legible.query or ""), legible.query is not None
    foreign = legible.without_footers().texts != [one.text for one in visible]
    multilingual = bool(runtime.stored.multilingual and options.mode == "auto" and foreign)
    if multilingual := multilingual and (asked.question or not english):
        legible = runtime.filter(multilingual=True).tokenizer.legible(query or "", visible)
        # The model of intents is English too, so any other query is taken for a question that may need much.
        asked = asked if english else Query(legible.query or "", (), PARAGRAPH_TOKENS, True)
    read = [
        replace(one, text=text if text and has_words else "")
        for one, text, has_words in zip(visible, legible.texts, legible.has_words, strict=True)
    ]
    judged = legible.without_footers()
    problem = judged.problem("summarizer")
    notes = [problem + " Unreadable text is left out." * (legible.query is not None)] if problem else []
    declined: Reason = "unreadable" if problem and not any(judged.has_words) else "no_answer"
    return SummaryRequest(asked, options, pages, read, [one.public() for one in read], multilingual, declined, notes)


def cut_sections(passages: Sequence[Passage]) -> Iterator[Section]:
    """Cover every passage. A section starts at a heading where it can, and carries those above it.

    Read as one document, a long text loses its headings after the first window, and its score is marked down for having
    many windows. A question on it would be declined where the same question on its chunks is answered.
    """
    for index, passage in enumerate(passages):
        if len(passage.text) <= _LONGEST_WHOLE:
            yield Citation(index, 0, len(passage.text)), passage
            continue
        segments, first = split(passage.text), 0
        for last, following in enumerate([*segments[1:], None]):
            start, end = segments[first].start, segments[last].end
            headed = following and following.kind == "heading" and end - start >= _SHORTEST_SECTION
            if (
                not following
                or headed
                or (following.end - start > _LONGEST_SECTION and segments[last].kind != "heading")
            ):
                above = segments[first].headings[: -1 if segments[first].kind == "heading" else None]
                yield (
                    Citation(index, start, end),
                    replace(passage, text=passage.text[start:end], section=(*passage.section, *above)),
                )
                first = last + 1


def in_source(found: Evidence, sections: Sequence[Section]) -> Evidence:
    """What the filter made of a section, by its source's index and offsets."""
    place, attention = sections[found.source][0], found.attention
    return Evidence(
        place.index, found.raw_score, Attention(tuple(at + place.start for at in attention.starts), attention.weights)
    )
