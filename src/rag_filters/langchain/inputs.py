"""Checking what a chain hands to the compressor or the summarizer."""

from collections.abc import Iterable, Mapping, Sequence

from langchain_core.documents import Document

_QUERY_KEYS = ("input", "question", "query")


def unpack(state: object) -> tuple[Sequence[Document], str | None]:
    """The documents and the query of a chain's input. The query is under the first of its keys that is filled in."""
    if not isinstance(state, Mapping) or "context" not in state:
        found = f"the keys {list(state)}" if isinstance(state, Mapping) else type(state).__name__
        raise ValueError(f'In a chain this step takes {{"input": query, "context": documents}}, got {found}.')
    return state["context"], next((state[key] for key in _QUERY_KEYS if state.get(key) not in (None, "")), None)


def checked(documents: Iterable[Document]) -> list[Document]:
    """Refuse anything but Documents."""
    items = list(documents)
    for index, document in enumerate(items):
        if not isinstance(document, Document):
            raise TypeError(f"Item {index} must be a LangChain Document, got {type(document).__name__}.")
    return items
