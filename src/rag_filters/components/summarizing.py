"""A summarizer component's settings, and the call into the summarizer."""

from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any, ClassVar, Literal, NamedTuple, Self

from pydantic import Field, StrictInt, model_validator

from rag_filters.checks import check_choice
from rag_filters.client import RemoteSummarizer
from rag_filters.components.base import Component
from rag_filters.models.cancelling import in_thread
from rag_filters.models.hub import SUMMARIZER_FILE
from rag_filters.passages import Passage
from rag_filters.summarizing.answers.delegating import AsyncWriter, Commission, Writer
from rag_filters.summarizing.hqfs.settings import LAYOUTS
from rag_filters.summarizing.results import (
    DECLINED,
    EVIDENCE_TOKENS,
    Mode,
    Options,
    Reason,
    Stream,
    SummarySentence,
    Unsupported,
)
from rag_filters.summarizing.summarizer import HQFSSummarizer


class Piece(NamedTuple):
    """A sentence behind its white space, with its citations as plain values, or the statement that there is none."""

    text: str
    citations: list[dict[str, Any]]
    reason: Reason = "answered"


class SummarizerComponent(Component):
    """The settings of a summarizer component. `HQFSSummarizer` describes those that it shares."""

    load_options: ClassVar[tuple[str, ...]] = (*Component.load_options, "layout")

    layout: str | None = None
    mode: Mode = "auto"
    length: Literal["auto"] | StrictInt = "auto"
    unsupported: Unsupported = "drop"
    evidence_tokens: StrictInt = Field(default=EVIDENCE_TOKENS, ge=1)

    section_keys: list[str] = Field(default=["section", "header_path", "Header 1", "Header 2", "Header 3"])
    """The metadata that names the sections above a text, outermost first."""

    @model_validator(mode="after")
    def _check_options(self) -> Self:
        self._options()
        check_choice("layout", self.layout, None, *LAYOUTS)
        return self

    def warm_up(self) -> None:
        """Load the models that the mode needs ahead of the first request. With `base_url`, check the server."""
        summarizer = self._load()
        if self.mode != "extractive" or self.base_url:
            summarizer.warm_up()

    def describe(self, metadata: Mapping[str, Any]) -> tuple[str, tuple[str, ...]]:
        """A text's title and section names. Not part of the public API."""
        names: list[object] = []
        for key in self.section_keys:
            value = metadata.get(key)
            if key == "header_path" and isinstance(value, str):
                value = value.split("/")
            names += value if isinstance(value, list | tuple) else [value]
        return self._heading(metadata), tuple(str(name) for name in names if name not in (None, ""))

    def _options(self, with_llm: bool = False) -> Options:
        options = Options(self.mode, self.length, self.unsupported)
        if with_llm:
            options.check_writer("an llm", self.evidence_tokens)
        return options

    def _pieces(self, query: str | None, passages: list[Passage], writer: Writer | None) -> Iterator[Piece]:
        """The answer, a sentence at a time. With no passages no model is loaded."""
        if not isinstance(query, str | None):
            raise TypeError(f"The query must be a string, got {type(query).__name__}.")
        if writer and passages:
            commission = self._commission(query, passages)
            stream = Stream(commission.written(writer), commission.declined)
        else:
            stream = self._load().stream(query, passages, self._options()) if passages else Stream(iter(()))
        said: list[SummarySentence] = []
        yield from (_piece(one, said, passages) for one in stream.sentences)
        if not said:
            yield Piece(DECLINED[stream.declined], [], stream.declined)

    async def _apieces(
        self, query: str | None, passages: list[Passage], writer: AsyncWriter | None
    ) -> AsyncIterator[Piece]:
        """The same, with our own work done in a thread."""
        if not (writer and passages):
            pieces = self._pieces(query, passages, None)
            while piece := await in_thread(next, pieces, None):
                yield piece
            return
        commission, said = await in_thread(self._commission, query, passages), list[SummarySentence]()
        async for sentence in commission.awritten(writer):
            yield _piece(sentence, said, passages)
        if not said:
            yield Piece(DECLINED[commission.declined], [], commission.declined)

    def _commission(self, query: str | None, passages: list[Passage]) -> Commission:
        return Commission(self._load(), query, passages, self._options(with_llm=True), self.evidence_tokens)

    def _load(self) -> HQFSSummarizer | RemoteSummarizer:
        server = self._server()
        return RemoteSummarizer(server) if server else self._cached(HQFSSummarizer.from_pretrained, SUMMARIZER_FILE)


def _piece(sentence: SummarySentence, said: list[SummarySentence], passages: Sequence[Passage]) -> Piece:
    """Add a sentence to those said. One with no source at all still gets a record, to carry its flag."""
    own = {"sentence": len(said), "text": sentence.text, "supported": sentence.supported}
    records = [own | asdict(one) | {"id": passages[one.index].id} for one in sentence.citations]
    text = sentence.after(said[-1] if said else None)
    said.append(sentence)
    return Piece(text, records or [own | dict.fromkeys(("index", "start", "end", "id"))])
