"""The filter and the check as middleware for LangChain's `create_agent`."""

import json
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, Literal

try:
    from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse, ToolCallRequest
except ImportError as error:
    raise ImportError("FilterMiddleware needs LangChain 1.0 or later: pip install 'langchain>=1'") from error

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.documents import Document
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage
from langchain_core.tracers.context import register_configure_hook

from rag_filters.checks import check_choice
from rag_filters.components.base import Component
from rag_filters.components.summarizing import SummarizerComponent, citation_records
from rag_filters.langchain.compressor import CrossAttentionDocumentCompressor
from rag_filters.models.process import in_thread
from rag_filters.passages import Passage
from rag_filters.summarizing.messages import ran_out_of_tokens

KEY = "rag_filters"
_EMPTY = "The search found no document that is relevant to this query."
_SEPARATOR = "\n\n"


class _Retrieved(BaseCallbackHandler):
    """Hears what the retrievers inside a tool return. By default a retriever tool gives only their joined text."""

    run_inline = True

    def __init__(self) -> None:
        self.lists: list[Sequence[Document]] = []

    def on_retriever_end(self, documents: Sequence[Document], **_: Any) -> None:
        self.lists.append(documents)


_retrieved: ContextVar[_Retrieved | None] = ContextVar("rag_filters_retrieved", default=None)
register_configure_hook(_retrieved, inheritable=True)


@contextmanager
def _listening() -> Iterator[_Retrieved]:
    token = _retrieved.set(listener := _Retrieved())
    try:
        yield listener
    finally:
        _retrieved.reset(token)


class FilterMiddleware(AgentMiddleware):
    """Filters and prunes what retriever tools return, and checks the agent's final message against what was kept.

    The verdicts and citations go in that message's `response_metadata["rag_filters"]`. Other tools' results stay
    as they are.
    """

    def __init__(
        self,
        *,
        empty_text: str = _EMPTY,
        check: bool = True,
        unsupported: Literal["flag", "mark"] = "flag",
        summarizer: str = "base",
        **options: Any,
    ) -> None:
        """No model is loaded yet.

        Args:
            empty_text: What the agent is told when no document is left.
            check: Whether to check the final message.
            unsupported: With "mark", that message's text also gets a mark behind each sentence that fails.
            summarizer: The summarizer whose checker is used.
            options: Those of `CrossAttentionDocumentCompressor`. `prune` is on by default.
        """
        super().__init__()
        check_choice("unsupported", unsupported, "flag", "mark")
        self._empty_text = empty_text
        options.setdefault("prune", True)
        self._compressor = CrossAttentionDocumentCompressor(**options)
        shared = {name: value for name, value in options.items() if name in Component.model_fields.keys() - {"model"}}
        self._summarizer = SummarizerComponent(model=summarizer, **shared, unsupported=unsupported) if check else None

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Any]) -> Any:
        """Run a tool, and filter its documents if it returns any."""
        with _listening() as retrieved:
            result = handler(request)
        return self._filtered(request, result, retrieved.lists)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        """Like `wrap_tool_call`, with our work done in a thread."""
        with _listening() as retrieved:
            result = await handler(request)
        return await in_thread(self._filtered, request, result, retrieved.lists)

    def wrap_model_call(self, request: ModelRequest, handler: Callable[[ModelRequest], ModelResponse]) -> ModelResponse:
        """Call the model, and check its message if that ends the turn."""
        return self._checked(request.messages, handler(request))

    async def awrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], Awaitable[ModelResponse]]
    ) -> ModelResponse:
        """Like `wrap_model_call`, with our work done in a thread."""
        return await in_thread(self._checked, request.messages, await handler(request))

    def _filtered(self, request: ToolCallRequest, result: Any, retrieved: Sequence[Sequence[Document]]) -> Any:
        if not isinstance(result, ToolMessage) or result.status == "error":
            return result
        if (documents := _returned_documents(result, retrieved)) is None:
            return result
        arguments = request.tool_call["args"]
        texts = [value for value in (arguments.get("query"), *arguments.values()) if isinstance(value, str)]
        named = "query" in arguments or len(texts) == 1
        if not (query := (texts[0].strip() if texts and named else "") or _last_question(request.state["messages"])):
            return result
        # Copies come back best first, so each carries its place.
        numbered = [one.model_copy(update={"metadata": one.metadata | {KEY: at}}) for at, one in enumerate(documents)]
        kept = {one.metadata.pop(KEY): one for one in self._compressor.compress_documents(numbered, query)}
        content = self._laid_out(result.text, documents, kept) or self._empty_text
        metadata = result.response_metadata | {KEY: {"retrieved": len(documents), "kept": len(kept)}}
        return result.model_copy(
            update={"content": content, "artifact": list(kept.values()), "response_metadata": metadata}
        )

    def _laid_out(self, content: str, documents: Sequence[Document], kept: Mapping[int, Document]) -> str:
        """The kept documents in the tool's own layout where that can be told, and otherwise below their names."""
        if frames := _frames(content, documents):
            return _SEPARATOR.join(frames[at][0] + one.page_content + frames[at][1] for at, one in kept.items())
        passages = (self._compressor._passage(Passage(one.page_content), one.metadata) for one in kept.values())
        return _SEPARATOR.join(f"{one.heading}\n{one.text}".lstrip() for one in passages)

    def _checked(self, history: Sequence[BaseMessage], response: ModelResponse) -> ModelResponse:
        message = response.result[-1]
        if not (self._summarizer and isinstance(message, AIMessage)) or message.tool_calls:
            return response
        if (passages := self._sources(history)) is None or response.structured_response is not None:
            return response
        if not (summary := self._summarizer._checked(message.text, passages, _last_question(history))):
            return response
        verdicts = {
            "supported": summary.supported,
            "reason": summary.reason,
            "truncated": ran_out_of_tokens(message.response_metadata),
            "citations": citation_records(summary, passages),
        }
        update: dict[str, Any] = {"response_metadata": message.response_metadata | {KEY: verdicts}}
        if any(one.marked for one in summary.sentences):
            others = (one for one in message.content if isinstance(one, dict) and one.get("type") != "text")
            blocks = [*others, {"type": "text", "text": summary.text}]
            update["content"] = summary.text if isinstance(message.content, str) else blocks
        return replace(response, result=[*response.result[:-1], message.model_copy(update=update)])

    def _sources(self, history: Sequence[BaseMessage]) -> list[Passage] | None:
        """What any tool has returned since the start of the last turn that had a search, or None if none had."""
        searches = [
            at for at, one in enumerate(history) if isinstance(one, ToolMessage) and KEY in one.response_metadata
        ]
        if not searches:
            return None
        turn = max((at for at, one in enumerate(history[: searches[-1]]) if isinstance(one, HumanMessage)), default=0)
        passages = []
        for message in (one for one in history[turn:] if isinstance(one, ToolMessage)):
            if KEY not in message.response_metadata:
                passages.append(Passage(message.text, message.name, message.tool_call_id))
                continue
            # A checkpointer gives documents back as dictionaries.
            documents = (one if isinstance(one, Document) else Document(**one) for one in message.artifact)
            passages += [self._compressor._passage(Passage(d.page_content, id=d.id), d.metadata) for d in documents]
        return passages


def _returned_documents(result: ToolMessage, retrieved: Sequence[Sequence[Document]]) -> Sequence[Document] | None:
    """The message's artifact, or else what a retriever found, if the message holds its very text."""
    artifact, text = result.artifact, result.text
    if isinstance(artifact, list | tuple) and artifact and all(isinstance(one, Document) for one in artifact):
        return artifact
    if not retrieved or artifact:
        return None
    if not (documents := retrieved[-1]):
        return [] if text.strip() in ("", "[]") else None
    spellings = (
        (own, repr(own)[1:-1], json.dumps(own, ensure_ascii=False)[1:-1]) for own in (d.page_content for d in documents)
    )
    # Several retrievers' lists may stand in one message, and filtering the last alone would lose the others.
    others = {one.page_content for some in retrieved[:-1] for one in some} - {one.page_content for one in documents}
    whole = all(any(form in text for form in forms) for forms in spellings) and not any(own in text for own in others)
    return documents if whole else None


def _frames(content: str, documents: Sequence[Document]) -> list[tuple[str, str]] | None:
    """What a tool wrote before and after each document's text, if it put blank lines between the documents."""
    gaps, done = [], 0
    for document in documents:
        if (start := content.find(document.page_content, done)) < 0:
            return None
        gaps.append(content[done:start])
        done = start + len(document.page_content)
    if not gaps or not all(_SEPARATOR in gap for gap in gaps[1:]):
        return None
    cuts = [gap.split(_SEPARATOR, 1) for gap in gaps[1:]]
    return list(
        zip([gaps[0], *(before for _, before in cuts)], [*(after for after, _ in cuts), content[done:]], strict=True)
    )


def _last_question(messages: Sequence[BaseMessage]) -> str:
    return next((str(one.text) for one in reversed(messages) if isinstance(one, HumanMessage)), "")
