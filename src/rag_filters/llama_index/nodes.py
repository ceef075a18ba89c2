"""Reading a LlamaIndex node."""

from llama_index.core.schema import BaseNode, ImageNode, MetadataMode, Node

from rag_filters.passages import OpaquePassage, Passage


def as_passage(node: BaseNode, title: str, section: tuple[str, ...] = ()) -> Passage:
    """A node's text without its metadata. A caption does not tell what a picture shows, so media are opaque."""
    media = (node.image_resource, node.audio_resource, node.video_resource) if isinstance(node, Node) else ()
    kind = OpaquePassage if isinstance(node, ImageNode) or any(one is not None for one in media) else Passage
    return kind(node.get_content(metadata_mode=MetadataMode.NONE), title, node.node_id, section)
