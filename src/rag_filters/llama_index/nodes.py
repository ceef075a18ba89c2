"""Reading a LlamaIndex node."""

from llama_index.core.schema import BaseNode, ImageNode, MetadataMode, Node

from rag_filters.components.base import Component
from rag_filters.passages import OpaquePassage, Passage


def as_passage(node: BaseNode, component: Component) -> Passage:
    """A node's text, title and sections. A caption does not tell what a picture shows, so media are opaque."""
    media = (node.image_resource, node.audio_resource, node.video_resource) if isinstance(node, Node) else ()
    kind = OpaquePassage if isinstance(node, ImageNode) or any(one is not None for one in media) else Passage
    passage = kind(node.get_content(metadata_mode=MetadataMode.NONE), id=node.node_id)
    return component._passage(passage, node.metadata, node.excluded_llm_metadata_keys)
