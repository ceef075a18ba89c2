"""The summarizer as a LlamaIndex response synthesizer."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llama_index.core.base.response.schema import RESPONSE_TYPE, AsyncStreamingResponse, Response, StreamingResponse
from llama_index.core.callbacks import CallbackManager, CBEventType, EventPayload
from llama_index.core.instrumentation import get_dispatcher
from llama_index.core.instrumentation.events.synthesis import SynthesizeEndEvent, SynthesizeStartEvent
from llama_index.core.llms import LLM, ChatResponse, CompletionResponse, MockLLM
from llama_index.core.prompts import PromptTemplate
from llama_index.core.response_synthesizers import BaseSynthesizer
from llama_index.core.schema import NodeWithScore, QueryType, TextNode
from llama_index.core.types import RESPONSE_TEXT_TYPE

from rag_filters.components.summarizing import AnswerChunk, SummarizerComponent
from rag_filters.llama_index.nodes import as_passage
from rag_filters.passages import Passage
from rag_filters.summarizing.messages import ReplyChunk, ran_out_of_tokens

_dispatcher = get_dispatcher(__name__)
_PLAIN_TEMPLATE = PromptTemplate("{text}")


class HQFSSynthesizer(BaseSynthesizer):
    """Answers from the nodes with local models or your `llm`.

    The metadata has "answered", "reason", "citations", "supported", "dropped" and "truncated". A stream yields
    sentences that have been checked. It starts once the first is written, so "answered" is known at once, "citations"
    grows as the stream is read, and the last three are there at its end.
    """

    def __init__(
        self,
        *,
        llm: LLM | None = None,
        streaming: bool = False,
        callback_manager: CallbackManager | None = None,
        **options: Any,
    ) -> None:
        """Take the loading options and those of `summarize`. No model is loaded yet."""
        self._component = SummarizerComponent(**options)
        if not isinstance(llm, LLM | None):
            raise TypeError(f"llm must be a LlamaIndex LLM, got {type(llm).__name__}.")
        self._has_llm = llm is not None
        self._component._options(with_llm=self._has_llm)
        # Given no LLM, the base class would ask for an OpenAI key. This one is never called.
        super().__init__(llm=llm or MockLLM(), callback_manager=callback_manager, streaming=streaming)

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
        with self._responding(query, [*nodes, *(additional_source_nodes or ())]) as (metadata, respond):
            chunks = self._chunks(str(query), nodes, metadata)
            if self._streaming:
                return respond(StreamingResponse, _prepend(next(chunks), chunks))
            return respond(Response, "".join(chunks))

    async def asynthesize(
        self,
        query: QueryType,
        nodes: list[NodeWithScore],
        additional_source_nodes: Sequence[NodeWithScore] | None = None,
        **response_kwargs: Any,
    ) -> RESPONSE_TYPE:
        """Like `synthesize`, with the work done in a thread."""
        with self._responding(query, [*nodes, *(additional_source_nodes or ())]) as (metadata, respond):
            chunks = self._achunks(str(query), nodes, metadata)
            if self._streaming:
                return respond(AsyncStreamingResponse, _aprepend(await anext(chunks), chunks))
            return respond(Response, await _ajoin(chunks))

    def get_response(self, query_str: str, text_chunks: Sequence[str], **response_kwargs: Any) -> RESPONSE_TEXT_TYPE:
        """The text of the answer from plain strings."""
        chunks = self._chunks(query_str, _as_nodes(text_chunks), {})
        return chunks if self._streaming else "".join(chunks)

    async def aget_response(
        self, query_str: str, text_chunks: Sequence[str], **response_kwargs: Any
    ) -> RESPONSE_TEXT_TYPE:
        """Like `get_response`, with the work done in a thread."""
        chunks = self._achunks(query_str, _as_nodes(text_chunks), {})
        return chunks if self._streaming else await _ajoin(chunks)

    def _get_prompts(self) -> dict[str, Any]:
        return {}

    def _update_prompts(self, prompts_dict: dict[str, Any]) -> None:
        if prompts_dict:
            raise ValueError("HQFSSynthesizer has no prompts to update.")

    @contextmanager
    def _responding(
        self, query: QueryType, sources: list[NodeWithScore]
    ) -> Iterator[tuple[dict[str, Any], Callable[[type, object], RESPONSE_TYPE]]]:
        """Send the events around a response. Yield its metadata and a function that builds it from a class and body."""
        metadata: dict[str, Any] = {item.node.node_id: item.node.metadata for item in sources}
        _dispatcher.event(SynthesizeStartEvent(query=query))
        with self._callback_manager.event(
            CBEventType.SYNTHESIZE, payload={EventPayload.QUERY_STR: str(query)}
        ) as event:

            def respond(cls: type, body: object) -> RESPONSE_TYPE:
                response: RESPONSE_TYPE = cls(body, source_nodes=sources, metadata=metadata)
                event.on_end(payload={EventPayload.RESPONSE: response})
                _dispatcher.event(SynthesizeEndEvent(query=query, response=response))
                return response

            yield metadata, respond

    def _chunks(self, query: str, nodes: list[NodeWithScore], metadata: dict[str, Any]) -> Generator[str, None, None]:
        writer = self._write if self._has_llm else None
        for piece in self._component._pieces(query, self._passages(nodes), writer, self._streaming):
            if text := _record_piece(piece, metadata):
                yield text

    async def _achunks(
        self, query: str, nodes: list[NodeWithScore], metadata: dict[str, Any]
    ) -> AsyncGenerator[str, None]:
        writer = self._awrite if self._has_llm else None
        async for piece in self._component._apieces(query, self._passages(nodes), writer, self._streaming):
            if text := _record_piece(piece, metadata):
                yield text

    def _passages(self, nodes: list[NodeWithScore]) -> list[Passage]:
        return [as_passage(item.node, self._component) for item in nodes]

    def _write(self, prompt: str) -> Iterator[ReplyChunk]:
        replies = self._call_llm("stream_", prompt) if self._streaming else [self._call_llm("", prompt)]
        return map(self._reply_chunk, replies)

    async def _awrite(self, prompt: str) -> AsyncIterator[ReplyChunk]:
        if self._streaming:
            async for reply in await self._call_llm("astream_", prompt):
                yield self._reply_chunk(reply)
        else:
            yield self._reply_chunk(await self._call_llm("a", prompt))

    def _call_llm(self, prefix: str, prompt: str) -> Any:
        """Call the LLM as `predict` does, system prompt included. `predict` itself omits why the reply ended."""
        llm = self._llm
        if llm.metadata.is_chat_model:
            return getattr(llm, f"{prefix}chat")(llm._get_messages(_PLAIN_TEMPLATE, text=prompt))
        return getattr(llm, f"{prefix}complete")(llm._get_prompt(_PLAIN_TEMPLATE, text=prompt), formatted=True)

    def _reply_chunk(self, reply: ChatResponse | CompletionResponse) -> ReplyChunk:
        message = reply.message if isinstance(reply, ChatResponse) else None
        text = reply.delta if self._streaming else message.content if message else str(reply)
        details = (reply.raw, reply.additional_kwargs, message and message.additional_kwargs)
        return ReplyChunk(text or "", any(map(ran_out_of_tokens, details)))


def _record_piece(piece: AnswerChunk, metadata: dict[str, Any]) -> str:
    """Record a chunk's citations and verdicts in the metadata, and return its text for the caller to yield."""
    metadata.setdefault("citations", []).extend(piece["citations"])
    metadata.update({key: value for key, value in piece.items() if key not in ("answer", "citations")})
    return str(piece["answer"])


def _as_nodes(texts: Sequence[str]) -> list[NodeWithScore]:
    return [NodeWithScore(node=TextNode(text=text)) for text in texts]


def _prepend(first: str, rest: Iterator[str]) -> Generator[str, None, None]:
    yield first
    yield from rest


async def _aprepend(first: str, rest: AsyncIterator[str]) -> AsyncGenerator[str, None]:
    yield first
    async for chunk in rest:
        yield chunk


async def _ajoin(chunks: AsyncIterator[str]) -> str:
    return "".join([chunk async for chunk in chunks])
