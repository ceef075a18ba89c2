"""Reading a LlamaIndex node, and keeping our metadata out of its `hash`, by which fusion retrievers match results."""

from copy import copy
from functools import cache
from typing import Any

from llama_index.core.schema import BaseNode, ImageNode, MetadataMode, Node

from rag_filters.components.base import Component
from rag_filters.passages import OpaquePassage, Passage


def as_passage(node: BaseNode, component: Component) -> Passage:
    """A node's text, title and sections. Media are not scored, since a caption does not tell what a picture shows."""
    media = (node.image_resource, node.audio_resource, node.video_resource) if isinstance(node, Node) else ()
    cls = OpaquePassage if isinstance(node, ImageNode) or any(item is not None for item in media) else Passage
    passage = cls(node.get_content(metadata_mode=MetadataMode.NONE), id=node.node_id)
    return component._passage(passage, node.metadata, node.excluded_llm_metadata_keys)


def with_stable_hash(node: BaseNode) -> BaseNode:
    """A shallow copy whose hash does not depend on what a filter added to its metadata."""
    return node if isinstance(node, _StableHash) else _copy_as(node, _stable_subclass(type(node)))


class _StableHash:
    """A mixin that leaves our metadata out of `hash`. The node otherwise acts and serializes as its original class."""

    __slots__ = ()

    @property
    def hash(self) -> str:
        plain = self._plain()
        plain.metadata = {key: value for key, value in plain.metadata.items() if key not in _ADDED_KEYS}
        return plain.hash

    def __eq__(self, other: object) -> bool:
        return self._plain() == (other._plain() if isinstance(other, _StableHash) else other)

    def __reduce__(self) -> tuple[Any, ...]:
        return with_stable_hash, (self._plain(),)

    def _plain(self) -> BaseNode:
        return _copy_as(self, type(self).__bases__[-1])


_ADDED_KEYS = {"retrieval_score", *(f"relevance_{name}" for name in ("score", "scored", "kept", "reason", "spans"))}


@cache
def _stable_subclass(cls: type) -> type:
    return type(cls.__name__, (_StableHash, cls), {"__module__": cls.__module__, "__hash__": cls.__hash__})


def _copy_as(node: Any, cls: type) -> BaseNode:
    copied: BaseNode = copy(node)
    object.__setattr__(copied, "__class__", cls)
    return copied
