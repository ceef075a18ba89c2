"""The input type that every part of the library shares, how metadata fills it in, and the limits on one call."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from pathlib import PureWindowsPath
from typing import Any
from urllib.parse import unquote

MOST_DOCUMENTS = 10_000
MOST_CHARACTERS = 50 * 2**20

_URL = re.compile(r"\w{2,}://[^/?#]*(?P<path>[^?#]*)")
_EXTENSION = re.compile(r"\.[A-Za-z]\w{0,7}")
# A hyphen between digits is part of a date, and does not separate words.
_WORD_GAP = re.compile(r"_|(?<!\d)-|-(?!\d)")
_INDEX_PAGES = ("index", "_index", "readme")

TITLE_KEYS = ("title",)
SECTION_KEYS = ("section", "header_path", *(f"Header {level}" for level in range(1, 7)))
SOURCE_KEYS = ("source", "file_name", "file_path")


@dataclass(frozen=True)
class Passage:
    """A piece of retrieved text.

    Attributes:
        text: The body. Spans in a result index into it.
        title: Read by the scorer in front of the body.
        id: Carried through to the result and never used as a key.
        section: The headings above the body, outermost first. Read after the title.
        source: The path or address of its document. With no title, the file's name stands in for one.
        shown: The name and headings to show in answers and prompts, if some of the real ones must stay hidden.
    """

    text: str
    title: str | None = None
    id: str | None = None
    section: tuple[str, ...] = ()
    source: str | None = None
    shown: tuple[str, ...] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        """Check the types, so that a mistake is reported where it is made."""
        if not isinstance(self.text, str):
            raise TypeError(f"A passage's text must be a string, got {type(self.text).__name__}.")
        for name in ("title", "source"):
            if not isinstance(value := getattr(self, name), str | None):
                raise TypeError(f"A passage's {name} must be a string or None, got {type(value).__name__}.")
        if not isinstance(self.section, tuple | list) or not all(isinstance(name, str) for name in self.section):
            raise TypeError("A passage's section must be a tuple of strings, such as ('Setup', 'Linux').")
        object.__setattr__(self, "section", tuple(self.section))

    @property
    def name(self) -> str:
        """The document's title, or else its file's name."""
        return self.title or file_title(self.source or "")

    @property
    def heading(self) -> str:
        """The name and the section names as one line."""
        return ", ".join(dict.fromkeys(filter(None, (self.name, *self.section))))

    def public(self) -> "Passage":
        """The passage as an answer or an LLM may see it."""
        name, *section = (self.name, *self.section) if self.shown is None else self.shown or ("",)
        return replace(self, title=name or None, section=tuple(section), source=None, shown=None)


def file_title(source: str) -> str:
    r"""The words of a file's name, without the rest of its path or URL. An index page uses its folder's name.

    >>> [file_title(path) for path in ("C:\\Recipes\\oat_scones.md", "https://example.org/refunds/index.html?key=1")]
    ['oat scones', 'refunds']
    """
    if url := _URL.match(source):
        source = unquote(url["path"])
    path = PureWindowsPath(source)
    stem = path.stem if _EXTENSION.fullmatch(path.suffix) else path.name
    return " ".join(_WORD_GAP.sub(" ", path.parent.name if stem.lower() in _INDEX_PAGES else stem).split())


class OpaquePassage(Passage):
    """Stands for content that is not text, such as an image. It is never scored."""


@dataclass(frozen=True, order=True)
class Citation:
    """The characters `start:end` of the text at `index` in the input."""

    index: int
    start: int
    end: int


Texts = Iterable[str | Passage]


def as_passages(texts: Texts) -> list[Passage]:
    """Wrap each string in a `Passage`."""
    if isinstance(texts, str | bytes | Mapping | Set) or not isinstance(texts, Iterable):
        raise TypeError(f"texts must be a list of strings or Passages, got {type(texts).__name__}.")
    passages = []
    for index, text in enumerate(texts):
        if not isinstance(text, str | Passage):
            raise TypeError(f"texts[{index}] must be a string or a Passage, got {type(text).__name__}.")
        passages.append(text if isinstance(text, Passage) else Passage(text))
    return passages


def check_document_count(documents: int) -> None:
    """Refuse more documents than one call takes."""
    if documents > MOST_DOCUMENTS:
        raise ValueError(f"Got {documents:,} documents, and the limit is {MOST_DOCUMENTS:,} a call. Split the list.")


def check_size(lists: Sequence[tuple[str | None, list[Passage]]]) -> None:
    """Refuse (query, passages) pairs that are too much for one call."""
    for query, _ in lists:
        if not isinstance(query, str | None):
            raise TypeError(f"query must be a string or None, got {type(query).__name__}.")
    check_document_count(sum(len(passages) for _, passages in lists))
    size = sum(len(query or "") + sum(len(p.text) + len(p.heading) for p in passages) for query, passages in lists)
    if size > MOST_CHARACTERS:
        raise ValueError(
            f"Got {size:,} characters, and the limit is 50 MB ({MOST_CHARACTERS:,} characters) a call. Split the list."
        )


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
        items: list[object] = []
        for key in keys:
            value = metadata.get(key)
            if key == "header_path" and isinstance(value, str):
                value = value.split("/")
            items += value if isinstance(value, list | tuple) else [value]
        return [str(value) for value in items if value not in (None, "")]

    sources = values(source_keys)
    source = next(filter(file_title, sources), sources[0] if sources else None)
    full = replace(
        passage, title=", ".join(values(title_keys)) or None, section=(*values(section_keys),), source=source
    )
    if not any(key in metadata and key in hidden_keys for key in (*title_keys, *section_keys, *source_keys)):
        return full
    allowed = {key: value for key, value in metadata.items() if key not in hidden_keys}
    shown = with_metadata(passage, allowed, title_keys, section_keys, source_keys)
    same = (shown.title, shown.name, shown.section) == (full.title, full.name, full.section)
    return full if same else replace(full, shown=(shown.name, *shown.section))
