"""What our own routes take and answer, as JSON values. A bad value is a ValueError or a TypeError."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from json.scanner import py_make_scanner  # type: ignore[attr-defined]
from typing import Any, cast

from rag_filters.checks import check_choice, check_count
from rag_filters.data.examples import parse_passage
from rag_filters.filtering.results import FilterResult, ScoredPassage
from rag_filters.filtering.selection import Selection
from rag_filters.models.tokenizer import Tokenizer
from rag_filters.passages import OpaquePassage, Passage, check_document_count
from rag_filters.summarizing.results import Options, Summary, check_answer, check_no_answer_text

Body = Mapping[str, Any]


class _Decoder(json.JSONDecoder):
    """Uses the Python scanner, which lets other threads run.

    The C scanner holds the GIL for over a second on 10 MB of small lists.
    """

    def __init__(self) -> None:
        super().__init__(parse_float=_finite_float, parse_constant=_finite_float)
        self.scan_once = py_make_scanner(self)


def _finite_float(number: str) -> float:
    if not math.isfinite(value := float(number)):
        raise ValueError(f"{number[:50]} is not a finite number")
    return value


def decode(content: bytes | bytearray) -> Body:
    """Parse a request's JSON object. NaN and infinity are refused, since a reply could not repeat them."""
    try:
        body = json.loads(content, cls=_Decoder)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"The body is not valid JSON: {error}") from error
    if not isinstance(body, dict):
        raise ValueError(f"The body must be a JSON object, got {type(body).__name__}.")
    return body


def encode(value: object) -> bytes:
    """Encode as JSON, escaped to ASCII since a client's text may hold a lone surrogate."""
    return json.dumps(value, allow_nan=False).encode()


def check_keys(body: Body, *optional: str, required: tuple[str, ...] = ("query", "documents")) -> None:
    """Refuse a key that is missing or unknown."""
    if missing := [key for key in required if key not in body]:
        raise ValueError(f'The body has no "{missing[0]}".')
    if unknown := [key for key in body if key not in (*required, *optional)]:
        raise ValueError(f"{unknown[0][:50]!r} is not an option. This route takes {', '.join((*required, *optional))}.")


def read_passages(body: Body, parse: Callable[[object, str], Passage], key: str = "documents") -> list[Passage]:
    """A body's documents. `parse` takes each one, and its name for errors."""
    if not isinstance(documents := body[key], list):
        raise ValueError(f'"{key}" must be a list, got {type(documents).__name__}.')
    check_document_count(len(documents))
    return [parse(document, f"{key}[{index}]") for index, document in enumerate(documents)]


@dataclass(frozen=True)
class Call:
    """A list to filter, and a function that builds the response from the result and its warnings."""

    query: str | None
    passages: list[Passage]
    selection: Selection
    answer: Callable[[FilterResult, list[str]], object]
    pinned: Sequence[int] = ()


def filter_route(body: Body, tokenizer: Tokenizer) -> Call:
    """Takes every option of `filter` but a tokenizer. A null document stands for one that is not text."""
    options = [option.name for option in fields(Selection)]
    check_keys(body, *options, "pinned")

    def row(scored: ScoredPassage) -> Body:
        values = {key: getattr(scored, key) for key in ("index", "score", "raw_score", "scored", "reason")}
        return {"id": scored.passage.id} | values | ({"spans": scored.spans} if selection.prune else {})

    def answer(result: FilterResult, notes: list[str]) -> Body:
        verdicts = {"kept": list(map(row, result.kept)), "dropped": list(map(row, result.dropped))}
        return {"threshold": result.threshold, "answerability": result.answerability, **verdicts, "warnings": notes}

    selection = Selection(**{name: body[name] for name in options if body.get(name) is not None})
    pinned = () if body.get("pinned") is None else body["pinned"]
    return Call(body["query"], read_passages(body, _parse_document), selection, answer, pinned)


def summarize_request(body: Body) -> tuple[str | None, list[Passage], Options]:
    """The query, the documents and every option of `summarize` that needs no LLM."""
    names = [option.name for option in fields(Options)]
    check_keys(body, *names, "no_answer_text")
    check_no_answer_text(body.get("no_answer_text"))
    options = Options(**{name: body[name] for name in names if body.get(name) is not None})
    return body["query"], read_passages(body, _parse_document), options


def check_request(body: Body) -> tuple[str, list[Passage], str | None, int]:
    """The text to check, the documents, the question, and where in the text the verdicts start."""
    check_keys(body, "query", "start", "unsupported", required=("answer", "documents"))
    passages, start = read_passages(body, _parse_document), body.get("start") or 0
    check_answer(body["answer"], passages, body.get("query"))
    check_count("start", start, 0)
    check_choice("unsupported", body.get("unsupported") or "flag", "flag", "mark")
    return body["answer"], passages, body.get("query"), start


def summarize_answer(summary: Summary, notes: list[str]) -> Body:
    """A summary, with its warnings."""
    return {
        "text": summary.text,
        "answered": summary.answered,
        "reason": summary.reason,
        "supported": summary.supported,
        "dropped": list(map(asdict, summary.dropped)),
        "sentences": list(map(asdict, summary.sentences)),
        "warnings": notes,
    }


def _parse_document(document: object, where: str) -> Passage:
    if document is None:
        return OpaquePassage("")
    if isinstance(document, str):
        return Passage(document)
    passage, record = parse_passage(document, where), cast(Body, document)
    shown = record.get("shown")
    if not (shown is None or (isinstance(shown, list) and all(isinstance(name, str) for name in shown))):
        raise ValueError(f'{where}: "shown" must be a list of strings.')
    return replace(
        passage, section=record.get("section") or passage.section, shown=None if shown is None else tuple(shown)
    )
