"""A call's query and texts as the models can read them, and the way back to the caller's offsets."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from rag_filters.passages import Citation, Passage, check_size
from rag_filters.summarizing.hqfs.queries import PARAGRAPH_TOKENS, Query
from rag_filters.summarizing.results import Options, Reason, SummarySentence
from rag_filters.text.pages import Page, read_page
from rag_filters.text.readability import Legible

if TYPE_CHECKING:
    from rag_filters.summarizing.runtime import Runtime


@dataclass(frozen=True)
class Request:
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


def read_request(query: str | None, passages: Sequence[Passage], options: Options, runtime: "Runtime") -> Request:
    """Take the markup off, and set aside what the models cannot read."""
    check_size([(query, list(passages))])
    pages = list(map(read_page, passages))
    visible = [page.passage for page in pages]
    legible = Legible.of(query or "", visible, lambda _: True)
    asked, english = runtime.stored.intents.read(legible.query or ""), legible.query is not None
    foreign = legible.without_footers().texts != [one.text for one in visible]
    multilingual = bool(runtime.stored.multilingual and options.mode == "auto" and foreign)
    if multilingual := multilingual and (asked.question or not english):
        legible = runtime.filter(multilingual=True).vocabulary.legible(query or "", visible)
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
    return Request(asked, options, pages, read, [one.public() for one in read], multilingual, declined, notes)
