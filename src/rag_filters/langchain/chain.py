"""The summarizer as a LangChain runnable."""

from collections.abc import AsyncIterator, Iterator
from functools import partial
from typing import Any, Self

from langchain_core.runnables import Runnable, RunnableConfig, RunnableSerializable
from langchain_core.runnables.utils import AddableDict
from pydantic import BaseModel, ConfigDict, model_validator

from rag_filters.components.summarizing import AnswerChunk, SummarizerComponent
from rag_filters.langchain.inputs import Answered, Retrieved, checked, unpack
from rag_filters.passages import Passage

_State = dict[str, Any]


class HQFSChain(SummarizerComponent, RunnableSerializable[_State, _State]):
    """Turns `{"input": query, "context": documents}` into an answer with its citations.

    The output has "answer", "answered", "reason", "citations", "supported", "dropped" and "truncated". A stream yields
    each sentence with its citations, and its chunks add up to what `invoke` returns. Async calls work in a thread.
    """

    model_config = ConfigDict(extra="forbid", arbitrary_types_allowed=True)

    llm: Runnable[Any, Any] | None = None
    """A chat model or an LLM. It writes the answer, and each sentence is checked."""

    @model_validator(mode="after")
    def _check_llm(self) -> Self:
        self._options(with_llm=self.llm is not None)
        return self

    def get_input_schema(self, config: RunnableConfig | None = None) -> type[BaseModel]:
        """What `as_tool` and LangServe ask for."""
        return Retrieved

    def get_output_schema(self, config: RunnableConfig | None = None) -> type[BaseModel]:
        """What `invoke` returns."""
        return Answered

    def invoke(self, input: _State, config: RunnableConfig | None = None, **kwargs: Any) -> _State:
        """Answer `input["input"]` from `input["context"]`. With no query, summarize."""
        return self._call_with_config(self._answer, input, config, **kwargs)

    async def ainvoke(self, input: _State, config: RunnableConfig | None = None, **kwargs: Any) -> _State:
        """Like `invoke`."""
        return await self._acall_with_config(self._aanswer, input, config, **kwargs)

    def stream(self, input: _State, config: RunnableConfig | None = None, **kwargs: Any) -> Iterator[_State]:
        """Yield each sentence once it is ready and checked."""

        def chunks(states: Iterator[_State], run_manager: object, config: RunnableConfig) -> Iterator[_State]:
            writer = partial(self._writer.stream, config=config) if self._writer else None
            yield from map(AddableDict, self._pieces(*self._request(next(states)), writer, streaming=True))

        yield from self._transform_stream_with_config(iter([input]), chunks, config, **kwargs)

    async def astream(
        self, input: _State, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[_State]:
        """Like `stream`."""

        async def inputs() -> AsyncIterator[_State]:
            yield input

        async def chunks(
            states: AsyncIterator[_State], run_manager: object, config: RunnableConfig
        ) -> AsyncIterator[_State]:
            writer = partial(self._writer.astream, config=config) if self._writer else None
            async for piece in self._apieces(*self._request(await anext(states)), writer, streaming=True):
                yield AddableDict(piece)

        async for chunk in self._atransform_stream_with_config(inputs(), chunks, config, **kwargs):
            yield chunk

    @property
    def _writer(self) -> Runnable[str, Any] | None:
        """The LLM, with a tag that keeps its unchecked tokens out of LangGraph's message stream."""
        return None if self.llm is None else self.llm.with_config(tags=["nostream"])

    def _answer(self, state: _State, run_manager: object, config: RunnableConfig) -> _State:
        writer = partial(self._writer.invoke, config=config) if self._writer else None
        return _merge_pieces(list(self._pieces(*self._request(state), writer, streaming=False)))

    async def _aanswer(self, state: _State, run_manager: object, config: RunnableConfig) -> _State:
        writer = partial(_invoke_as_stream, self._writer, config) if self._writer else None
        return _merge_pieces([piece async for piece in self._apieces(*self._request(state), writer, streaming=False)])

    def _request(self, state: _State) -> tuple[str | None, list[Passage]]:
        documents, query = unpack(state)
        return query, [self._passage(Passage(d.page_content, id=d.id), d.metadata) for d in checked(documents)]


async def _invoke_as_stream(llm: Runnable[str, Any], config: RunnableConfig, prompt: str) -> AsyncIterator[Any]:
    yield await llm.ainvoke(prompt, config)


def _merge_pieces(pieces: list[AnswerChunk]) -> _State:
    citations = [row for piece in pieces for row in piece["citations"]]
    return pieces[0] | pieces[-1] | {"answer": "".join(piece["answer"] for piece in pieces), "citations": citations}
