"""Questions with short answers, compared as SQuAD's evaluation compares them."""

import re
from dataclasses import dataclass
from pathlib import Path

from rag_filters.data.examples import Example
from rag_filters.data.textfiles import json_lines, read_text


@dataclass(frozen=True)
class Question:
    """A retrieved list, and the answers that count."""

    example: Example
    answers: list[str]


def read_questions(path: Path) -> list[Question]:
    """Example rows that may have a list of "answers"."""
    rows = json_lines(read_text(path), str(path))
    return [Question(Example.parse(row, where), row.get("answers") or []) for where, row in rows]


def _words(text: str) -> list[str]:
    return [word for word in re.findall(r"[^\W_]+", text.lower()) if word not in ("a", "an", "the")]


def holds(text: str, question: Question) -> bool:
    """Whether a text has the words of an answer, in a row."""
    whole = f" {' '.join(_words(text))} "
    return any(f" {' '.join(words)} " in whole for answer in question.answers if (words := _words(answer)))
