"""What our own routes take and answer, as JSON values. A bad value is a ValueError or a TypeError."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, fields, replace
from typing import cast

from rag_filters.data.examples import parse_passage
from rag_filters.filtering.results import FilterResult, ScoredPassage
from rag_filters.filtering.selection import Selection
from rag_filters.models.vocabulary import Vocabulary
from rag_filters.passages import OpaquePassage, Passage
from rag_filters.serving.bodies import Body, check_keys, read_passages
from rag_filters.summarizing.results import Options, Summary, check_answer


@dataclass(frozen=True)
class Call:
    """A list to filter, and how to word the answer from its result and warnings."""

    query: str | None
    passages: list[Passage]
    selection: Selection
    answer: Callable[[FilterResult, list[str]], object]
    pinned: Sequence[int] = ()


def filter_route(body: Body, vocabulary: Vocabulary) -> Call:
    """Takes every option of `filter` but a tokenizer. A null document stands for one that is not text."""
    options = [option.name for option in fields(Selection)]
    check_keys(body, *options, "pinned")

    def row(one: ScoredPassage) -> Body:
        found = {key: getattr(one, key) for key in ("index", "score", "raw_score", "scored", "reason")}
        return {"id": one.passage.id} | found | ({"spans": one.spans} if selection.prune else {})

    def answer(result: FilterResult, notes: list[str]) -> Body:
        verdicts = {"kept": list(map(row, result.kept)), "dropped": list(map(row, result.dropped))}
        return {"threshold": result.threshold, "answerability": result.answerability, **verdicts, "warnings": notes}

    selection = Selection(**{name: body[name] for name in options if body.get(name) is not None})
    pinned = () if body.get("pinned") is None else body["pinned"]
    return Call(body["query"], read_passages(body, _own_passage), selection, answer, pinned)


def summarize_request(body: Body) -> tuple[str | None, list[Passage], Options]:
    """The query, the documents and every option of `summarize`."""
    options = [option.name for option in fields(Options)]
    check_keys(body, *options)
    given = Options(**{name: body[name] for name in options if body.get(name) is not None})
    return body["query"], read_passages(body, _own_passage), given


def check_request(body: Body) -> tuple[str, list[Passage]]:
    """The text to check, and the documents."""
    check_keys(body, required=("answer", "documents"))
    passages = read_passages(body, _own_passage)
    check_answer(body["answer"], passages)
    return body["answer"], passages


def summarize_answer(summary: Summary, notes: list[str]) -> Body:
    """A summary, with its warnings."""
    return {
        "text": summary.text,
        "answered": summary.answered,
        "reason": summary.reason,
        "sentences": list(map(asdict, summary.sentences)),
        "warnings": notes,
    }


def _own_passage(document: object, where: str) -> Passage:
    if document is None:
        return OpaquePassage("")
    if isinstance(document, str):
        return Passage(document)
    passage = parse_passage(document, where)
    return replace(passage, section=cast(Body, document).get("section") or ())
