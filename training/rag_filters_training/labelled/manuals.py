"""The text of the manuals that `manuals.toml` pins. It needs Debian's apt and the converters listed there."""

import gzip
import hashlib
import io
import os
import subprocess
import sys
import tarfile
import tomllib
import zipfile
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

_SOURCES = Path(__file__).with_name("manuals.toml")
# The same wheel on every machine; it is only read, never run.
_WHEEL = ["--no-deps", "--only-binary=:all:", "--platform=manylinux2014_x86_64", "--python-version=3.11"]


@dataclass(frozen=True)
class Manual:
    """Where one manual comes from and how it is processed. `manuals.toml` describes the fields."""

    name: str
    split: Literal["train", "validation", "test"]
    subject: str
    licence: str
    registry: Literal["debian", "pypi"]
    package: str
    version: str
    files: list[str]
    format: Literal["markdown", "rst", "asciidoc", "text", "man", "html", "pdf"]
    splitter: Literal["langchain", "llamaindex"]
    sha256: str
    pages: list[int] | None = None
    until: str | None = None


def load_manuals() -> dict[str, Manual]:
    """Return the manuals by name."""
    rows = tomllib.loads(_SOURCES.read_text(encoding="utf-8"))["manual"]
    return {row["name"]: Manual(**row) for row in rows}


def manual_text(manual: Manual, cache: Path) -> str:
    """Return the text that the labels' offsets point into. It is fetched and extracted unless `cache` has it."""
    path = cache / "texts" / f"{manual.name}.txt"
    if not path.exists():
        text = _extract_text(manual, _read_files(_fetch_package(manual, cache / "packages"), manual.files))
        if (digest := hashlib.sha256(text.encode()).hexdigest()) != manual.sha256:
            converters = tomllib.loads(_SOURCES.read_text(encoding="utf-8"))["converters"]
            raise ValueError(
                f"{manual.name}: the extracted text has sha256 {digest}, not {manual.sha256}, so the labels' offsets "
                f"would be wrong. Use the pinned converters: {converters}."
            )
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
    return path.read_bytes().decode()


def _fetch_package(manual: Manual, folder: Path) -> Path:
    """Return the path of the manual's pinned package, downloading it unless `folder` has it."""
    if manual.registry == "debian":
        pattern = f"{manual.package}_{manual.version.replace(':', '%3a')}_*.deb"
        command = ["apt-get", "download", f"{manual.package}={manual.version}"]
        advice = "On Debian 12, run `apt-get update`; a superseded version is in Debian's snapshot archive."
    else:
        pattern = f"{manual.package}-{manual.version}-*.whl"
        command = [sys.executable, "-m", "pip", "download", *_WHEEL, f"{manual.package}=={manual.version}"]
        advice = "Check that pip is installed and reaches its index."
    if not any(folder.glob(pattern)):
        folder.mkdir(parents=True, exist_ok=True)
        if subprocess.run(command, cwd=folder, check=False).returncode:
            raise OSError(f"{manual.name}: could not download {command[-1]} into {folder}. {advice}")
    return min(folder.glob(pattern))


def _read_files(package: Path, patterns: list[str]) -> list[bytes]:
    """Return the decompressed files that match, in the order of the patterns and then by name."""
    members = _unpack(package)
    contents = []
    for pattern in patterns:
        names = sorted(name for name in members if fnmatchcase(name, pattern))
        if not names:
            raise OSError(f"{package.name} has no file that matches {pattern}")
        contents += [gzip.decompress(members[name]) if name.endswith(".gz") else members[name] for name in names]
    return contents


def _unpack(package: Path) -> dict[str, bytes]:
    if package.suffix == ".whl":
        with zipfile.ZipFile(package) as wheel:
            return {name: wheel.read(name) for name in wheel.namelist()}
    archive = subprocess.run(["dpkg-deb", "--fsys-tarfile", package], capture_output=True, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        files = ((member.name, tar.extractfile(member)) for member in tar if member.isfile())
        return {name.removeprefix("./"): file.read() for name, file in files if file}


def _extract_text(manual: Manual, files: list[bytes]) -> str:
    """Return the text of the files, joined by blank lines. Markdown, reST and AsciiDoc keep their markup."""
    text = "\n\n".join(_convert(manual, data) for data in files).replace("\r\n", "\n").replace("\r", "\n")
    return text.partition(manual.until)[0] if manual.until else text


def _convert(manual: Manual, data: bytes) -> str:
    from bs4 import BeautifulSoup
    from pypdf import PdfReader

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
