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
        """Accept a LangChain or LlamaIndex `PromptTemplate`. Both hold their text in `template`."""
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
        """Yield the answer a sentence at a time, then a closing chunk. With no passages, no model is loaded."""
        if not isinstance(query, str | None):
            raise TypeError(f"The query must be a string, got {type(query).__name__}.")
        if writer and passages:
            reply = self._llm_answer(query, passages)
            outcome, sentences = reply.outcome, reply.written(writer, streaming)
        else:
            options = self._options(with_llm=writer is not None)
            outcome = self._load().stream(query, passages, options) if passages else Stream(iter(()))
            sentences = outcome.sentences
        emitted: list[SummarySentence] = []
        yield from (_next_piece(sentence, emitted, passages) for sentence in sentences)
        yield self._last_piece(emitted, outcome)

    async def _apieces(
        self, query: str | None, passages: list[Passage], writer: AsyncWriter | None, streaming: bool
    ) -> AsyncIterator[AnswerChunk]:
        """Like `_pieces`, with our own work done in a thread."""
        if not (writer and passages):
            pieces = self._pieces(query, passages, writer, streaming)
            while piece := await in_thread(next, pieces, None):
                yield piece
            return
        reply, emitted = await in_thread(self._llm_answer, query, passages), list[SummarySentence]()
        async for sentence in reply.awritten(writer, streaming):
            yield _next_piece(sentence, emitted, passages)
        yield self._last_piece(emitted, reply.outcome)

    def _last_piece(self, emitted: Sequence[SummarySentence], outcome: Stream) -> AnswerChunk:
        text = "" if emitted else declined_text(outcome.declined, self.no_answer_text)
        return {
            "answer": text + CUT_OFF * outcome.truncated,
            **({} if emitted else {"answered": False, "reason": outcome.declined}),
            "citations": [],
            "supported": all(sentence.supported for sentence in emitted),
            "dropped": [sentence.text for sentence in outcome.dropped],
            "truncated": outcome.truncated,
        }

    def _checked(self, reply: str, passages: list[Passage], query: str | None) -> Summary | None:
        """Check a reply that was written elsewhere. Return None if it has no words outside its reasoning."""
        if not any(map(str.isalnum, answer := without_reasoning(reply))):
            return None
        sentences, mark = self._load().verdicts(answer, passages, query).sentences, self.unsupported == "mark"
        return Summary(tuple(sentence.with_mark() if mark else sentence for sentence in sentences), passages)

    def _llm_answer(self, query: str | None, passages: list[Passage]) -> LLMAnswer:
        options = WriterOptions(self._options(with_llm=True), self.evidence_tokens, self.prompt)
        return LLMAnswer(self._load(), query, passages, options)

    def _load(self) -> HQFSSummarizer | RemoteSummarizer:
        server = self._server()
        return RemoteSummarizer(server) if server else self._cached(HQFSSummarizer.from_pretrained, SUMMARIZER_FILE)


def citation_records(summary: Summary, passages: Sequence[Passage]) -> list[dict[str, Any]]:
    """Every sentence's citations as plain values."""
    return [row for index, sentence in enumerate(summary.sentences) for row in _records(index, sentence, passages)]


def _records(number: int, sentence: SummarySentence, passages: Sequence[Passage]) -> list[dict[str, Any]]:
    """A sentence's citations as plain values. A sentence with none still gets one record, to carry its verdict."""
    verdict = {"sentence": number, "text": sentence.text, "supported": sentence.supported, "score": sentence.score}
    cited = ((citation, passages[citation.index]) for citation in sentence.citations)
    records = [
        verdict | asdict(citation) | {"id": p.id, "title": p.name or None, "source": p.source} for citation, p in cited
    ]
    return records or [verdict | dict.fromkeys(("index", "start", "end", "id", "title", "source"))]


def _next_piece(sentence: SummarySentence, emitted: list[SummarySentence], passages: Sequence[Passage]) -> AnswerChunk:
    """Return the chunk for a sentence, and append the sentence to `emitted`."""
    piece = {
        "answer": sentence.after(emitted[-1] if emitted else None),
        **({} if emitted else {"answered": True, "reason": "answered"}),
        "citations": _records(len(emitted), sentence, passages),
    }
    emitted.append(sentence)
    return piece
