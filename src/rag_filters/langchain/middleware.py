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
_EMPTY_TEXT = "The search found no document that is relevant to this query."
_SEPARATOR = "\n\n"


class _RetrieverListener(BaseCallbackHandler):
    """Records what the retrievers inside a tool return. By default a retriever tool gives only their joined text."""

    run_inline = True

    def __init__(self) -> None:
        self.lists: list[Sequence[Document]] = []

    def on_retriever_end(self, documents: Sequence[Document], **_: Any) -> None:
        self.lists.append(documents)


_listener: ContextVar[_RetrieverListener | None] = ContextVar("rag_filters_retrieved", default=None)
register_configure_hook(_listener, inheritable=True)


@contextmanager
def _listening() -> Iterator[_RetrieverListener]:
    token = _listener.set(listener := _RetrieverListener())
    try:
        yield listener
    finally:
        _listener.reset(token)


class FilterMiddleware(AgentMiddleware):
    """Filters and prunes what retriever tools return, and checks the agent's final message against what was kept.

    The verdicts and citations go in that message's `response_metadata["rag_filters"]`. Other tools' results stay
    as they are.
    """

    def __init__(
        self,
        *,
        empty_text: str = _EMPTY_TEXT,
        check: bool = True,
        unsupported: Literal["flag", "mark"] = "flag",
        summarizer: str = "base",
        **options: Any,
    ) -> None:
        """No model is loaded yet.

        Args:
            empty_text: What the agent is told when no document is left.
            check: Whether to check the final message.
            unsupported: With "mark", that message's text also gets a mark after each sentence that fails.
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
        return self._filter_result(request, result, retrieved.lists)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Any]]
    ) -> Any:
        """Like `wrap_tool_call`, with our work done in a thread."""
        with _listening() as retrieved:
            result = await handler(request)
        return await in_thread(self._filter_result, request, result, retrieved.lists)

    def wrap_model_call(self, request: ModelRequest, handler: Callable[[ModelRequest], ModelResponse]) -> ModelResponse:
        """Call the model, and check its message if that ends the turn."""
        return self._checked(request.messages, handler(request))

    async def awrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], Awaitable[ModelResponse]]
    ) -> ModelResponse:
        """Like `wrap_model_call`, with our work done in a thread."""
        return await in_thread(self._checked, request.messages, await handler(request))

    def _filter_result(self, request: ToolCallRequest, result: Any, retrieved: Sequence[Sequence[Document]]) -> Any:
        if not isinstance(result, ToolMessage) or result.status == "error":
            return result
        if (documents := _returned_documents(result, retrieved)) is None:
            return result
        arguments = request.tool_call["args"]
        texts = [value for value in (arguments.get("query"), *arguments.values()) if isinstance(value, str)]
        usable = "query" in arguments or len(texts) == 1
        if not (query := (texts[0].strip() if texts and usable else "") or _last_question(request.state["messages"])):
            return result
        # The compressor returns copies, best first, so each carries its original index.
        numbered = [doc.model_copy(update={"metadata": doc.metadata | {KEY: i}}) for i, doc in enumerate(documents)]
        kept = {doc.metadata.pop(KEY): doc for doc in self._compressor.compress_documents(numbered, query)}
        content = self._format_kept(result.text, documents, kept) or self._empty_text
        metadata = result.response_metadata | {KEY: {"retrieved": len(documents), "kept": len(kept)}}
        return result.model_copy(
            update={"content": content, "artifact": list(kept.values()), "response_metadata": metadata}
        )

    def _format_kept(self, content: str, documents: Sequence[Document], kept: Mapping[int, Document]) -> str:
        """Join the kept documents in the tool's own layout if it can be inferred, or else each below its heading."""
        if frames := _surrounding_text(content, documents):
            return _SEPARATOR.join(frames[i][0] + doc.page_content + frames[i][1] for i, doc in kept.items())
        passages = (self._compressor._passage(Passage(doc.page_content), doc.metadata) for doc in kept.values())
        return _SEPARATOR.join(f"{passage.heading}\n{passage.text}".lstrip() for passage in passages)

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
        if any(sentence.marked for sentence in summary.sentences):
            non_text = (block for block in message.content if isinstance(block, dict) and block.get("type") != "text")
            blocks = [*non_text, {"type": "text", "text": summary.text}]
            update["content"] = summary.text if isinstance(message.content, str) else blocks
        return replace(response, result=[*response.result[:-1], message.model_copy(update=update)])

    def _sources(self, history: Sequence[BaseMessage]) -> list[Passage] | None:
        """Collect every tool result from the last turn with a search onwards. Return None if no turn had a search."""
        searches = [i for i, msg in enumerate(history) if isinstance(msg, ToolMessage) and KEY in msg.response_metadata]
        if not searches:
            return None
        start = max((i for i, msg in enumerate(history[: searches[-1]]) if isinstance(msg, HumanMessage)), default=0)
        passages = []
        for message in (msg for msg in history[start:] if isinstance(msg, ToolMessage)):
            if KEY not in message.response_metadata:
                passages.append(Passage(message.text, message.name, message.tool_call_id))
                continue
            # A checkpointer gives documents back as dictionaries.
            documents = (doc if isinstance(doc, Document) else Document(**doc) for doc in message.artifact)
            passages += [self._compressor._passage(Passage(d.page_content, id=d.id), d.metadata) for d in documents]
        return passages


def _returned_documents(result: ToolMessage, retrieved: Sequence[Sequence[Document]]) -> Sequence[Document] | None:
    """Return the documents in the artifact, or else the last retriever's if the message contains their exact text."""
    artifact, text = result.artifact, result.text
    if isinstance(artifact, list | tuple) and artifact and all(isinstance(doc, Document) for doc in artifact):
        return artifact
    if not retrieved or artifact:
        return None
    if not (documents := retrieved[-1]):
        return [] if text.strip() in ("", "[]") else None
    spellings = (
        (raw, repr(raw)[1:-1], json.dumps(raw, ensure_ascii=False)[1:-1]) for raw in (d.page_content for d in documents)
    )
    # One message may hold several retrievers' results, and filtering only the last would lose the others.
    others = {doc.page_content for docs in retrieved[:-1] for doc in docs} - {doc.page_content for doc in documents}
    matches = all(any(form in text for form in forms) for forms in spellings) and not any(raw in text for raw in others)
    return documents if matches else None


def _surrounding_text(content: str, documents: Sequence[Document]) -> list[tuple[str, str]] | None:
    """Return what a tool wrote before and after each document's text, if it put blank lines between documents."""
    gaps, end = [], 0
    for document in documents:
        if (start := content.find(document.page_content, end)) < 0:
            return None
        gaps.append(content[end:start])
        end = start + len(document.page_content)
    if not gaps or not all(_SEPARATOR in gap for gap in gaps[1:]):
        return None
    cuts = [gap.split(_SEPARATOR, 1) for gap in gaps[1:]]
    return list(
        zip([gaps[0], *(before for _, before in cuts)], [*(after for after, _ in cuts), content[end:]], strict=True)
    )


def _last_question(messages: Sequence[BaseMessage]) -> str:
    return next((str(message.text) for message in reversed(messages) if isinstance(message, HumanMessage)), "")
