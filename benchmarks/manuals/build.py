"""Rebuild the manuals benchmark: `python benchmarks/manuals/build.py OUT`.

The repository holds only questions and offsets. This fetches the pinned packages, extracts their text and writes
`train.jsonl`, `validation.jsonl` and `test.jsonl` to OUT. It needs Debian's apt and the converters that
`sources.toml` lists, but no model.

A row of `labels/<manual>.jsonl` has `id`, `query`, `kind`, `chunks` (`[start, end]` in the manual's text, in retrieved
order), `relevant` (indices into `chunks`), and `evidence` and `needed` (`[chunk index, start, end]` in that chunk).
Offsets count characters.
"""

import argparse
import hashlib
import json
from pathlib import Path
from typing import Any

from extract import extract_text
from fetch import fetch_package, read_files
from sources import Manual, load_converters, load_manuals

LABELS = Path(__file__).with_name("labels")


def build_text(manual: Manual, out: Path) -> str:
    """Extract the manual's text, check that it is the text that was labelled, and save it under `out`."""
    text = extract_text(manual, read_files(fetch_package(manual, out / "packages"), manual.files))
    digest = hashlib.sha256(text.encode()).hexdigest()
    if digest != manual.sha256:
        converters = ", ".join(f"{name} {version}" for name, version in load_converters().items())
        raise SystemExit(
            f"{manual.name}: the extracted text has sha256 {digest}, not {manual.sha256}, so the labels' offsets "
            f"would be wrong. Use the pinned converters: {converters}."
        )
    path = manual.text_path(out)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(text.encode())
    return text


def build_row(label: dict[str, Any], manual: Manual, text: str) -> dict[str, Any]:
    """Replace a label's offsets with the text they point to."""
    chunks = [text[start:end] for start, end in label["chunks"]]
    return {
        "id": label["id"],
        "manual": manual.name,
        "kind": label["kind"],
        "query": label["query"],
        "answers": [chunks[index][start:end] for index, start, end in label["needed"]],
        "docs": [
            {
                "text": chunk,
                "relevant": index in label["relevant"],
                "evidence": [[start, end] for owner, start, end in label["evidence"] if owner == index],
            }
            for index, chunk in enumerate(chunks)
        ],
    }


def main() -> None:
    """Write the three splits."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("out", type=Path, help="folder for the packages, the texts and the splits")
    out = parser.parse_args().out

    splits: dict[str, list[dict[str, Any]]] = {"train": [], "validation": [], "test": []}
    for manual in load_manuals().values():
        text = build_text(manual, out)
        labels = LABELS / f"{manual.name}.jsonl"
        lines = labels.read_bytes().splitlines() if labels.exists() else []
        splits[manual.split] += [build_row(json.loads(line), manual, text) for line in lines]
        print(f"{manual.name}: {len(text):,} characters, {len(lines)} questions")
    for split, rows in splits.items():
        (out / f"{split}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")


if __name__ == "__main__":
    main()
