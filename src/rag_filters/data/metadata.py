"""Reading a document's name and sections from the metadata that the frameworks' loaders and splitters set."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

from rag_filters.passages import Passage, file_title

TITLE_KEYS = ("title",)
SECTION_KEYS = ("section", "header_path", *(f"Header {level}" for level in range(1, 7)))
SOURCE_KEYS = ("source", "file_name", "file_path")


def with_metadata(
    passage: Passage,
    metadata: Mapping[str, Any],
    title_keys: Sequence[str] = TITLE_KEYS,
    section_keys: Sequence[str] = SECTION_KEYS,
    source_keys: Sequence[str] = SOURCE_KEYS,
    hidden_keys: Collection[str] = (),
) -> Passage:
    """Give a passage its title, sections and source. The filter reads `hidden_keys`, but no answer shows them.

    >>> with_metadata(Passage("Weekly."), {"file_name": "kiln-rota.md", "header_path": "/Studio/Firing/"}).heading
    'kiln rota, Studio, Firing'
    """

    def values(keys: Sequence[str]) -> list[str]:
        found: list[object] = []
        for key in keys:
            value = metadata.get(key)
            if key == "header_path" and isinstance(value, str):
                value = value.split("/")
            found += value if isinstance(value, list | tuple) else [value]
        return [str(value) for value in found if value not in (None, "")]

    sources = values(source_keys)
    source = next(filter(file_title, sources), sources[0] if sources else None)
    read = replace(
        passage, title=", ".join(values(title_keys)) or None, section=(*values(section_keys),), source=source
    )
    if not any(key in metadata and key in hidden_keys for key in (*title_keys, *section_keys, *source_keys)):
        return read
    allowed = {key: value for key, value in metadata.items() if key not in hidden_keys}
    shown = with_metadata(passage, allowed, title_keys, section_keys, source_keys)
    same = (shown.title, shown.name, shown.section) == (read.title, read.name, read.section)
    return read if same else replace(read, shown=(shown.name, *shown.section))
