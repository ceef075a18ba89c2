"""Download a manual's package, without installing it, and read files out of it."""

import gzip
import io
import subprocess
import sys
import tarfile
import zipfile
from fnmatch import fnmatchcase
from pathlib import Path

from sources import Manual

# The same wheel on every machine; it is only read, never run.
_WHEEL = ["--no-deps", "--only-binary=:all:", "--platform=manylinux2014_x86_64", "--python-version=3.11"]


def fetch_package(manual: Manual, folder: Path) -> Path:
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
            raise SystemExit(f"{manual.name}: could not download {command[-1]} into {folder}. {advice}")
    return min(folder.glob(pattern))


def read_files(package: Path, patterns: list[str]) -> list[bytes]:
    """Return the decompressed files that match, in the order of the patterns and then by name."""
    members = _unpack(package)
    contents = []
    for pattern in patterns:
        names = sorted(name for name in members if fnmatchcase(name, pattern))
        if not names:
            raise SystemExit(f"{package.name} has no file that matches {pattern}")
        contents += [gzip.decompress(members[name]) if name.endswith(".gz") else members[name] for name in names]
    return contents


def _unpack(package: Path) -> dict[str, bytes]:
    if package.suffix == ".whl":
        with zipfile.ZipFile(package) as wheel:
            return {name: wheel.read(name) for name in wheel.namelist()}
    archive = subprocess.run(["dpkg-deb", "--fsys-tarfile", package], capture_output=True, check=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        return {member.name.removeprefix("./"): tar.extractfile(member).read() for member in tar if member.isfile()}
