"""The input type that every part of the library shares, and the limits on one call."""

import re
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from pathlib import PureWindowsPath
from urllib.parse import unquote

MOST_DOCUMENTS = 10_000
MOST_CHARACTERS = 50 * 2**20

_ADDRESS = re.compile(r"\w{2,}://[^/?#]*(?P<path>[^?#]*)")
_EXTENSION = re.compile(r"\.[A-Za-z]\w{0,7}")
# A hyphen between figures belongs to a date.
_WORD_GAP = re.compile(r"_|(?<!\d)-|-(?!\d)")
_INDEX_PAGES = ("index", "_index", "readme")


@dataclass(frozen=True)
class Passage:
    """A piece of retrieved text.

    Attributes:
        text: The body. Spans in a result index into it.
        title: Read by the scorer in front of the body.
        id: Carried through to the result and never used as a key.
        section: The headings above the body, outermost first. Read after the title.
        source: The path or address of its document. With no title, the file's name stands in for one.
        shown: If some of those must stay out of answers and prompts, the name and the headings to show instead.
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
    r"""The words of a file's name, with nothing else of its path or address. An index page has its folder's.

    >>> [file_title(path) for path in ("C:\\Recipes\\oat_scones.md", "https://example.org/refunds/index.html?key=1")]
    ['oat scones', 'refunds']
    """
    if address := _ADDRESS.match(source):
        source = unquote(address["path"])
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
