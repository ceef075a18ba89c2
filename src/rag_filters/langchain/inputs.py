"""What a chain hands to the compressor or the summarizer, and what it gets back."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from langchain_core.documents import Document
from pydantic import BaseModel, ConfigDict, Field

_QUERY_KEYS = ("input", "question", "query")


class Retrieved(BaseModel):
    """A query with the documents that were retrieved for it."""

    model_config = ConfigDict(extra="allow")

    input: str = Field(description="The question or request.")
    context: list[Document] = Field(description="The documents.")


class Answered(BaseModel):
    """An answer with its citations and verdicts."""

    answer: str
    answered: bool
    reason: str
    citations: list[dict[str, Any]]
    supported: bool
    dropped: list[str]
    truncated: bool


def unpack(state: object) -> tuple[Sequence[Document], str | None]:
    """Return the documents and the query of a chain's input. The query is the first non-empty one of `_QUERY_KEYS`."""
    if not isinstance(state, Mapping) or "context" not in state:
        received = f"the keys {list(state)}" if isinstance(state, Mapping) else type(state).__name__
        raise ValueError(f'In a chain this step takes {{"input": query, "context": documents}}, got {received}.')
    return state["context"], next((state[key] for key in _QUERY_KEYS if state.get(key) not in (None, "")), None)


def checked(documents: Iterable[Document]) -> list[Document]:
    """Refuse anything but Documents."""
    items = list(documents)
    for index, document in enumerate(items):
        if not isinstance(document, Document):
            raise TypeError(f"Item {index} must be a LangChain Document, got {type(document).__name__}.")
    return items
