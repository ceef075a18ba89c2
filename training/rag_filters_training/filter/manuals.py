"""The sections of a software manual, read from the reStructuredText in its source archive."""

import re
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

_PAGE = re.compile(r"/docs?/(?!.*(?:release|change|news|announce|_theme|migration_|historical)).*\.(?:rst|txt)$")
_HEADING = re.compile(r"^(\S.*)\n([=\-~^\"*#+])\2{3,}\n", re.MULTILINE)
_DIRECTIVE = re.compile(r"^\s*(?:\.\. .*|:[\w -]+:(?: .*)?|[=\-~^\"*#+]{4,})$", re.MULTILINE)
_REFERENCE = re.compile(r"(?::[\w:]+:)?`+[~!.]*([^`<]+?)(?:\s*<[^`]*>)?`+_*")


@dataclass(frozen=True)
class Section:
    """A heading with the text under it, and the title of its page."""

    page: str
    heading: str
    text: str


def read_manual(archive: Path) -> list[Section]:
    """Every section of the archive's documentation, less its release notes."""
    sections: list[Section] = []
    with tarfile.open(archive) as files:
        for member in files:
            if _PAGE.search(member.name) and (file := files.extractfile(member)):
                sections += split_sections(file.read().decode("utf-8-sig"))
    if not sections:
        raise ValueError(f"{archive} holds no reStructuredText pages in a doc or docs folder.")
    return sections


def split_sections(page: str) -> Iterator[Section]:
    r"""Cut a page at its headings, and take the markup off.

    >>> list(split_sections("Kilns\n=====\nCall :func:`~fire` or see `the rota <rota.html>`_."))
    [Section(page='Kilns', heading='Kilns', text='Call fire or see the rota.')]
    """
    parts = _HEADING.split(page.replace("\r\n", "\n"))
    for heading, body in zip(parts[1::3], parts[3::3], strict=True):
        yield Section(_plain(parts[1]), _plain(heading), _plain(body))


def _plain(markup: str) -> str:
    return " ".join(_REFERENCE.sub(r"\1", _DIRECTIVE.sub("", markup)).replace("::", ":").split())
