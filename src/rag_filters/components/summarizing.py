"""A summarizer component's settings, and the calls into the summarizer."""

from collections.abc import AsyncIterator, Iterator, Sequence
from dataclasses import asdict
from typing import Any, ClassVar, Literal, Self

from pydantic import Field, StrictInt, field_validator, model_validator

from rag_filters.checks import check_choice
from rag_filters.client import RemoteSummarizer
from rag_filters.components.base import Component
from rag_filters.models.hub import SUMMARIZER_FILE
from rag_filters.models.process import in_thread
from rag_filters.passages import Passage
from rag_filters.summarizing.hqfs.inputs import LAYOUTS
from rag_filters.summarizing.llm import AsyncWriter, LLMAnswer, Writer, WriterOptions
from rag_filters.summarizing.messages import check_prompt, without_reasoning
from rag_filters.summarizing.results import (
    CUT_OFF,
    EVIDENCE_TOKENS,
    Mode,
    Options,
    Stream,
    Summary,
    SummarySentence,
    Unsupported,
    check_no_answer_text,
    declined_text,
)
from rag_filters.summarizing.summarizer import HQFSSummarizer

# Part of an answer as plain values. Each has "answer" and "citations". The first also has "answered" and "reason",
# and the last "supported", "dropped" and "truncated".
AnswerChunk = dict[str, Any]


class SummarizerComponent(Component):
    """The settings of a summarizer component. `HQFSSummarizer` describes those that it shares."""

    load_options: ClassVar[tuple[str, ...]] = (*Component.load_options, "layout")

    layout: str | None = None
    mode: Mode = "auto"
    length: Literal["auto"] | StrictInt = "auto"
    unsupported: Unsupported = "mark"
    evidence_tokens: StrictInt = Field(default=EVIDENCE_TOKENS, ge=1)
    prompt: str | None = None
    no_answer_text: str | None = None

    @field_validator("prompt", mode="before")
    @classmethod
    def _as_template(cls, value: object) -> object:
        """Either framework's `PromptTemplate` holds its text there."""
        return getattr(value, "template", value)

    @model_validator(mode="after")
    def _check_options(self) -> Self:
        Options(self.mode, self.length, self.unsupported)
        check_choice("layout", self.layout, None, *LAYOUTS)
        check_prompt(self.prompt)
        check_no_answer_text(self.no_answer_text)
        return self

    def warm_up(self) -> None:
        """Load the models that the mode needs ahead of the first request. With `base_url`, check the server."""
        self._load().warm_up(self.mode)

    def _options(self, with_llm: bool) -> Options:
        options = Options(self.mode, self.length, self.unsupported)
        if with_llm:
            options.check_writer("an llm", self.evidence_tokens)
        elif self.prompt is not None:
            raise ValueError("prompt is for your own LLM, so give an llm too.")
        return options

    def _pieces(
        self, query: str | None, passages: list[Passage], writer: Writer | None, streaming: bool
    ) -> Iterator[AnswerChunk]:
        """The answer, a sentence at a time. With no passages no model is loaded."""
        if not isinstance(query, str | None):
            raise TypeError(f"The query must be a string, got {type(query).__name__}.")
        if writer and passages:
            reply = self._llm_answer(query, passages)
            outcome, sentences = reply.outcome, reply.written(writer, streaming)
        else:
            options = self._options(with_llm=writer is not None)
            outcome = self._load().stream(query, passages, options) if passages else Stream(iter(()))
            sentences = outcome.sentences
        said: list[SummarySentence] = []
        yield from (_piece(one, said, passages) for one in sentences)
        yield self._last_piece(said, outcome)

    async def _apieces(
        self, query: str | None, passages: list[Passage], writer: AsyncWriter | None, streaming: bool
    ) -> AsyncIterator[AnswerChunk]:
        """The same, with our own work done in a thread."""
        if not (writer and passages):
            pieces = self._pieces(query, passages, writer, streaming)
            while piece := await in_thread(next, pieces, None):
                yield piece
            return
        reply, said = await in_thread(self._llm_answer, query, passages), list[SummarySentence]()
        async for sentence in reply.awritten(writer, streaming):
            yield _piece(sentence, said, passages)
        yield self._last_piece(said, reply.outcome)

    def _last_piece(self, said: Sequence[SummarySentence], outcome: Stream) -> AnswerChunk:
        text = "" if said else declined_text(outcome.declined, self.no_answer_text)
        return {
            "answer": text + CUT_OFF * outcome.truncated,
            **({} if said else {"answered": False, "reason": outcome.declined}),
            "citations": [],
            "supported": all(one.supported for one in said),
            "dropped": [one.text for one in outcome.dropped],
            "truncated": outcome.truncated,
        }

    def _checked(self, reply: str, passages: list[Passage], query: str | None) -> Summary | None:
        """The verdicts on a reply that someone else asked for, or None if it has no words but its reasoning."""
        if not any(map(str.isalnum, answer := without_reasoning(reply))):
            return None
        sentences, marks = self._load().verdicts(answer, passages, query).sentences, self.unsupported == "mark"
        return Summary(tuple(one.with_mark() if marks else one for one in sentences), passages)

    def _llm_answer(self, query: str | None, passages: list[Passage]) -> LLMAnswer:
        writing = WriterOptions(self._options(with_llm=True), self.evidence_tokens, self.prompt)
        return LLMAnswer(self._load(), query, passages, writing)

    def _load(self) -> HQFSSummarizer | RemoteSummarizer:
        server = self._server()
        return RemoteSummarizer(server) if server else self._cached(HQFSSummarizer.from_pretrained, SUMMARIZER_FILE)


def citation_records(summary: Summary, passages: Sequence[Passage]) -> list[dict[str, Any]]:
    """Every sentence's citations as plain values."""
    return [row for number, one in enumerate(summary.sentences) for row in _records(number, one, passages)]


def _records(number: int, sentence: SummarySentence, passages: Sequence[Passage]) -> list[dict[str, Any]]:
    """A sentence's citations as plain values. One with no source at all still gets a record, to carry its verdict."""
    own = {"sentence": number, "text": sentence.text, "supported": sentence.supported, "score": sentence.score}
    cited = ((one, passages[one.index]) for one in sentence.citations)
    records = [own | asdict(one) | {"id": p.id, "title": p.name or None, "source": p.source} for one, p in cited]
    return records or [own | dict.fromkeys(("index", "start", "end", "id", "title", "source"))]


def _piece(sentence: SummarySentence, said: list[SummarySentence], passages: Sequence[Passage]) -> AnswerChunk:
    """Add a sentence to those said."""
    piece = {
        "answer": sentence.after(said[-1] if said else None),
        **({} if said else {"answered": True, "reason": "answered"}),
        "citations": _records(len(said), sentence, passages),
    }
    said.append(sentence)
    return piece
