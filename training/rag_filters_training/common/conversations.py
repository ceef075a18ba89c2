"""Reading help-desk conversations, whose turns are example rows with a "history" and a "reference"."""

from pathlib import Path
from typing import Any

from rag_filters.data.textfiles import json_lines, read_text


def read_turns(path: Path, commercial: bool = True) -> list[tuple[str, Any]]:
    """Each row's place, and the row with the user's turn before it in front of its query.

    With `commercial`, FiQA's rows stay out, since their passages' terms forbid such use.
    """
    turns = []
    for where, row in json_lines(read_text(path), str(path)):
        if not (commercial and row.get("corpus") == "fiqa"):
            earlier = [turn["content"] for turn in row.get("history", ()) if turn["role"] == "user"]
            turns.append((where, row | {"query": " ".join([*earlier[-1:], row["query"]])}))
    return turns
