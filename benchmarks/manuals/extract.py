"""Turn a manual's files into text as an ordinary ingestion pipeline would, flaws included."""

import io
import os
import subprocess

from bs4 import BeautifulSoup
from pypdf import PdfReader
from sources import Manual


def extract_text(manual: Manual, files: list[bytes]) -> str:
    """Return the text of the files, joined by blank lines. Markdown, reST and AsciiDoc keep their markup."""
    text = "\n\n".join(_convert(manual, data) for data in files).replace("\r\n", "\n").replace("\r", "\n")
    return text.partition(manual.until)[0] if manual.until else text


def _convert(manual: Manual, data: bytes) -> str:
    match manual.format:
        case "man":
            return _render_man(data)
        case "html":
            return BeautifulSoup(data.decode("utf-8"), "html.parser").get_text()
        case "pdf":
            pages = PdfReader(io.BytesIO(data)).pages
            first, last = manual.pages or (1, len(pages))
            return "\n\n".join(page.extract_text() for page in pages[first - 1 : last])
        case _:
            return data.decode("utf-8-sig")


def _render_man(source: bytes) -> str:
    """Run `man -l - | col -bx` at 80 columns, free of the caller's locale and settings."""
    env = {"PATH": os.environ["PATH"], "LC_ALL": "C.UTF-8", "MANWIDTH": "80"}
    page = subprocess.run(["man", "-l", "-"], input=source, env=env, capture_output=True, check=True).stdout
    return subprocess.run(["col", "-bx"], input=page, env=env, capture_output=True, check=True).stdout.decode("utf-8")
