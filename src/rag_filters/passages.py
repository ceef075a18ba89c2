"""The input type that every part of the library shares, and the limits on one call."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass

MOST_DOCUMENTS = 10_000
MOST_CHARACTERS = 50 * 2**20


@dataclass(frozen=True)
class Passage:
    """A piece of retrieved text.

    Attributes:
        text: The body. Spans in a result index into it.
        title: Read by the scorer in front of the body.
        id: Carried through to the result and never used as a key.
        section: The headings above the body, outermost first. Read after the title.
    """

    text: str
    title: str | None = None
    id: str | None = None
    section: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        """Check the types, so that a mistake is reported where it is made."""
        if not isinstance(self.text, str):
            raise TypeError(f"A passage's text must be a string, got {type(self.text).__name__}.")
        if not isinstance(self.title, str | None):
            raise TypeError(f"A passage's title must be a string or None, got {type(self.title).__name__}.")
        if not isinstance(self.section, tuple | list) or not all(isinstance(name, str) for name in self.section):
            raise TypeError("A passage's section must be a tuple of strings, such as ('Setup', 'Linux').")
        object.__setattr__(self, "section", tuple(self.section))

    @property
    def heading(self) -> str:
        """The title and the section names as one line."""
        return ", ".join(part for part in (self.title, *self.section) if part)


class OpaquePassage(Passage):
    """Stands for content that is not text, such as an image. It is never scored."""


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
