"""The summarizer as a LlamaIndex response synthesizer."""

import asyncio
from collections.abc import AsyncGenerator, Generator, Iterator, Sequence
from typing import Any

from llama_index.core.base.response.schema import RESPONSE_TYPE, AsyncStreamingResponse, Response, StreamingResponse
from llama_index.core.callbacks import CallbackManager, CBEventType, EventPayload
from llama_index.core.instrumentation import get_dispatcher
from llama_index.core.instrumentation.events.synthesis import SynthesizeEndEvent, SynthesizeStartEvent
from llama_index.core.llms import MockLLM
from llama_index.core.response_synthesizers import BaseSynthesizer
from llama_index.core.schema import NodeWithScore, QueryType, TextNode
from llama_index.core.types import RESPONSE_TEXT_TYPE

from rag_filters.components.summarizing import SummarizerComponent, citation_records
from rag_filters.llama_index.nodes import as_passage
from rag_filters.summarizing.results import SummarySentence, text_chunks

_dispatcher = get_dispatcher(__name__)


class HQFSSynthesizer(BaseSynthesizer):
    """Answers from the nodes with local models. `response.metadata` has "answered" and "citations".

    A stream yields sentences that have passed the support check. It starts once the first is written, so "answered"
    is known at once, and "citations" grows as the stream is read.
    """

    def __init__(
        self, *, streaming: bool = False, callback_manager: CallbackManager | None = None, **options: Any
    ) -> None:
        """Take the loading options and those of `summarize`. No model is loaded yet."""
        self._component = SummarizerComponent(**options)
        # Given no LLM, the base class would ask for an OpenAI key. This one is never called.
        super().__init__(llm=MockLLM(), callback_manager=callback_manager, streaming=streaming)

    def warm_up(self) -> None:
        """Load the models ahead of the first request. With `base_url`, check that the server is up."""
        self._component.warm_up()

    def synthesize(
        self,
        query: QueryType,
        nodes: list[NodeWithScore],
        additional_source_nodes: Sequence[NodeWithScore] | None = None,
        **response_kwargs: Any,
    ) -> RESPONSE_TYPE:
        """Answer from the nodes. A citation's index is into `source_nodes`."""
        kind = StreamingResponse if self._streaming else Response
        return self._respond(query, nodes, additional_source_nodes or [], kind)

    async def asynthesize(
        self,
        query: QueryType,
        nodes: list[NodeWithScore],
        additional_source_nodes: Sequence[NodeWithScore] | None = None,
        **response_kwargs: Any,
    ) -> RESPONSE_TYPE:
        """Like `synthesize`, with the work done in a thread."""
        kind = AsyncStreamingResponse if self._streaming else Response
        return await asyncio.to_thread(self._respond, query, nodes, additional_source_nodes or [], kind)

    def get_response(self, query_str: str, text_chunks: Sequence[str], **response_kwargs: Any) -> RESPONSE_TEXT_TYPE:
        """The text of the answer from plain strings."""
        chunks = self._chunks(query_str, _as_nodes(text_chunks), {})
        return chunks if self._streaming else "".join(chunks)

    async def aget_response(
        self, query_str: str, text_chunks: Sequence[str], **response_kwargs: Any
    ) -> RESPONSE_TEXT_TYPE:
        """Like `get_response`, with the work done in a thread."""
        chunks = self._chunks(query_str, _as_nodes(text_chunks), {})
        return _threaded(chunks) if self._streaming else await asyncio.to_thread("".join, chunks)

    def _get_prompts(self) -> dict[str, Any]:
        return {}

    def _update_prompts(self, prompts_dict: dict[str, Any]) -> None:
        if prompts_dict:
            raise ValueError("HQFSSynthesizer has no prompts to update: its models run with those they trained on.")

    def _respond(
        self, query: QueryType, nodes: list[NodeWithScore], more: Sequence[NodeWithScore], kind: type
    ) -> RESPONSE_TYPE:
        _dispatcher.event(SynthesizeStartEvent(query=query))
        text, sources = query if isinstance(query, str) else query.query_str, [*nodes, *more]
        with self._callback_manager.event(CBEventType.SYNTHESIZE, payload={EventPayload.QUERY_STR: text}) as event:
            metadata: dict[str, Any] = {item.node.node_id: item.node.metadata for item in sources}
            chunks = self._chunks(text, nodes, metadata)
            stream = _resumed(next(chunks), chunks)
            body = "".join(stream) if kind is Response else stream if kind is StreamingResponse else _threaded(stream)
            response: RESPONSE_TYPE = kind(body, source_nodes=sources, metadata=metadata)
            event.on_end(payload={EventPayload.RESPONSE: response})
        _dispatcher.event(SynthesizeEndEvent(query=query, response=response))
        return response

    def _chunks(self, query: str, nodes: list[NodeWithScore], metadata: dict[str, Any]) -> Generator[str, None, None]:
        """The answer's text. Each sentence is entered in the metadata before it is yielded."""
        passages = [as_passage(item.node, *self._component.describe(item.node.metadata)) for item in nodes]
        metadata.update(answered=False, citations=[])

        def recorded() -> Iterator[SummarySentence]:
            for number, sentence in enumerate(self._component.sentences(query, passages)):
                metadata["answered"] = True
                metadata["citations"] += citation_records(number, sentence, passages)
                yield sentence

        yield from text_chunks(recorded())


def _as_nodes(texts: Sequence[str]) -> list[NodeWithScore]:
    return [NodeWithScore(node=TextNode(text=text)) for text in texts]


def _resumed(first: str, rest: Iterator[str]) -> Generator[str, None, None]:
    yield first
    yield from rest


async def _threaded(chunks: Iterator[str]) -> AsyncGenerator[str, None]:
    while chunk := await asyncio.to_thread(next, chunks, ""):
        yield chunk
