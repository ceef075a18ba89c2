"""What each route takes and answers, as JSON values. A bad value is a ValueError or a TypeError."""

import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from itertools import chain, islice
from typing import Any, cast

from rag_filters.checks import check_choice, check_count
from rag_filters.data.examples import parse_passage
from rag_filters.filtering.results import FilterResult, ScoredPassage
from rag_filters.filtering.selection import Selection
from rag_filters.models.vocabulary import Vocabulary
from rag_filters.passages import OpaquePassage, Passage, check_document_count
from rag_filters.summarizing.results import Options, Summary
from rag_filters.text.cleaning import clean

Body = Mapping[str, Any]


@dataclass(frozen=True)
class Call:
    """A list to filter, and how to word the answer from its result and warnings."""

    query: str | None
    passages: list[Passage]
    selection: Selection
    answer: Callable[[FilterResult, list[str]], Body]
    pinned: Sequence[int] = ()


def filter_route(body: Body, vocabulary: Vocabulary) -> Call:
    """Our own route, with every option of `filter`. A null document stands for one that is not text."""
    options = [option.name for option in fields(Selection)]
    _check_keys(body, *options, "pinned")

    def row(one: ScoredPassage) -> Body:
        found = {key: getattr(one, key) for key in ("index", "score", "raw_score", "scored", "reason")}
        return {"id": one.passage.id} | found | ({"spans": one.spans} if selection.prune else {})

    def answer(result: FilterResult, notes: list[str]) -> Body:
        verdicts = {"kept": list(map(row, result.kept)), "dropped": list(map(row, result.dropped))}
        return {"threshold": result.threshold, "answerability": result.answerability, **verdicts, "warnings": notes}

    selection = Selection(**{name: body[name] for name in options if body.get(name) is not None})
    pinned = () if body.get("pinned") is None else body["pinned"]
    return Call(body["query"], _passages(body, _own_passage), selection, answer, pinned)


def summarize_request(body: Body) -> tuple[str | None, list[Passage], Options]:
    """The query, the documents and every option of `summarize`."""
    options = [option.name for option in fields(Options)]
    _check_keys(body, *options)
    given = Options(**{name: body[name] for name in options if body.get(name) is not None})
    return body["query"], _passages(body, _own_passage), given


def summarize_answer(summary: Summary, notes: list[str]) -> Body:
    """A summary, with its warnings."""
    return {
        "text": summary.text,
        "answered": summary.answered,
        "sentences": list(map(asdict, summary.sentences)),
        "warnings": notes,
    }


def rerank_v1(body: Body, vocabulary: Vocabulary) -> Call:
    """Cohere's first route, whose documents may be objects."""
    _check_keys(body, "model", "top_n", "return_documents", "rank_fields", "max_chunks_per_doc")
    check_choice("return_documents", body.get("return_documents"), True, False, None)
    names = body.get("rank_fields") or ["text"]
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise ValueError('"rank_fields" must be a list of strings.')

    def passage(document: object, where: str) -> Passage:
        if isinstance(document, str):
            return Passage(document)
        if not isinstance(document, dict) or not all(isinstance(document.get(name), str) for name in names):
            raise ValueError(f"{where}: expected a string, or an object with strings in {', '.join(names)}.")
        return Passage("\n\n".join(document[name] for name in names))

    return _rerank(body, _passages(body, passage), "1")


def rerank_v2(body: Body, vocabulary: Vocabulary) -> Call:
    """Cohere's second route. A document is cut only if the request says where."""
    _check_keys(body, "model", "top_n", "max_tokens_per_doc", "priority")
    if (longest := body.get("max_tokens_per_doc")) is not None:
        check_count("max_tokens_per_doc", longest, 1)

    def passage(document: object, where: str) -> Passage:
        if not isinstance(document, str):
            raise ValueError(f"{where}: expected a string, got {type(document).__name__}.")
        if longest is None or longest > len(document):
            return Passage(document)
        ids = list(islice(chain.from_iterable(vocabulary.encode_blocks(clean(document))), longest + 1))
        return Passage(vocabulary.decode(ids[:longest]) if len(ids) > longest else document)

    return _rerank(body, _passages(body, passage), "2")


def _rerank(body: Body, passages: list[Passage], version: str) -> Call:
    """Best first, with no threshold. As with Cohere, a score does not depend on the other documents."""
    if not isinstance(body["query"], str):
        raise ValueError('"query" must be a string.')

    def row(one: ScoredPassage) -> Body:
        given = body["documents"][one.index]
        echo = {"document": {"text": one.text} | (given if isinstance(given, dict) else {})}
        return {"index": one.index, "relevance_score": one.score, **(echo if body.get("return_documents") else {})}

    def answer(result: FilterResult, notes: list[str]) -> Body:
        meta = {"api_version": {"version": version}, "warnings": notes}
        return {"id": str(uuid.uuid4()), "results": list(map(row, result.kept)), "meta": meta}

    return Call(body["query"], passages, Selection(threshold=0, top_n=body.get("top_n"), relative=False), answer)


def _own_passage(document: object, where: str) -> Passage:
    if document is None:
        return OpaquePassage("")
    if isinstance(document, str):
        return Passage(document)
    passage = parse_passage(document, where)
    return replace(passage, section=cast(Body, document).get("section") or ())


def _check_keys(body: Body, *optional: str) -> None:
    required = ("query", "documents")
    if missing := [key for key in required if key not in body]:
        raise ValueError(f'The body has no "{missing[0]}".')
    if unknown := [key for key in body if key not in (*required, *optional)]:
        raise ValueError(f"{unknown[0][:50]!r} is not an option. This route takes {', '.join((*required, *optional))}.")


def _passages(body: Body, parse: Callable[[object, str], Passage]) -> list[Passage]:
    documents: Sequence[object] = body["documents"]
    if not isinstance(documents, list):
        raise ValueError(f'"documents" must be a list, got {type(documents).__name__}.')
    check_document_count(len(documents))
    return [parse(document, f"documents[{index}]") for index, document in enumerate(documents)]
