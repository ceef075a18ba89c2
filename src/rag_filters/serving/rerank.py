"""The rerank routes of Cohere, vLLM and Text Embeddings Inference. A bad value is a ValueError or a TypeError."""

import uuid
from dataclasses import replace
from typing import Any

from rag_filters.checks import check_choice, check_count, check_number
from rag_filters.filtering.attention import Attention, token_words
from rag_filters.filtering.pruning import worths
from rag_filters.filtering.results import FilterResult, ScoredPassage
from rag_filters.filtering.selection import Selection
from rag_filters.models.tokenizer import Tokenizer
from rag_filters.passages import Passage
from rag_filters.serving.routes import Body, Call, check_keys, read_passages
from rag_filters.text.cleaning import clean
from rag_filters.text.units import Outline

_COHERE_OPTIONS = ("top_n", "return_documents", "rank_fields", "max_tokens_per_doc", "relevant_spans")
# Cohere's default.
_LEAST_SPAN_SCORE = 0.1


def cohere_route(version: str, body: Body, tokenizer: Tokenizer) -> Call:
    """Both versions take the options of either, since LiteLLM sends those of the first to the second."""
    check_keys(body, *_COHERE_OPTIONS, "model", "max_chunks_per_doc", "priority")
    check_choice("return_documents", body.get("return_documents"), True, False, None)
    if (longest := body.get("max_tokens_per_doc")) is not None:
        check_count("max_tokens_per_doc", longest, 1)
    span_limits = _span_limits(body.get("relevant_spans"))
    names = body.get("rank_fields") or []
    if not isinstance(names, list) or not all(isinstance(name, str) for name in names):
        raise ValueError('"rank_fields" must be a list of strings.')
    places = {name: place for place, name in enumerate(dict.fromkeys(names or ["text"]))}
    whole: list[str] = []
    own_notes: list[str] = []

    def passage(document: object, where: str) -> Passage:
        if isinstance(document, dict):
            found = sorted((places[key], part) for key, part in document.items() if key in places and part is not None)
            if not all(isinstance(part, str) for _, part in found) or not (found or names):
                raise ValueError(f"{where}: expected a string, or an object with strings in {', '.join(places)}.")
            if not found and not own_notes:
                own_notes.append(f"A document with none of the rank_fields scores 0. The first is {where}.")
            document = "\n\n".join(part for _, part in found)
        whole.append(_string(document, where).text)
        return Passage(whole[-1] if longest is None else _opening(whole[-1], longest, tokenizer))

    def row(one: ScoredPassage, attention: Attention) -> Body:
        found: dict[str, Any] = {"index": one.index, "relevance_score": one.score}
        if body.get("return_documents"):
            given = body["documents"][one.index]
            found["document"] = {"text": whole[one.index]} | (given if isinstance(given, dict) else {})
        if span_limits and (spans := _relevant_spans(one, attention, *span_limits)):
            found["relevant_spans"] = spans
        return found

    def answer(result: FilterResult, notes: list[str]) -> Body:
        rows = [row(one, result._attention[one.index]) for one in result.kept]
        meta = {"api_version": {"version": version}, "warnings": notes + own_notes}
        return {"id": str(uuid.uuid4()), "results": rows, "meta": meta}

    # A cross-encoder scores a document's units only when it is to prune.
    selection = replace(_ranking(body), prune=span_limits is not None)
    return Call(_query(body), read_passages(body, passage), selection, answer)


def rerank_route(body: Body, tokenizer: Tokenizer) -> Call:
    """Text Embeddings Inference's route. At the same address, vLLM takes Cohere's body and returns the documents."""
    if "documents" not in body or "texts" in body:
        return _tei_route(body)
    given = {key: value for key, value in body.items() if key != "truncate_prompt_tokens"}
    return cohere_route("1", {"return_documents": True} | given, tokenizer)


def _tei_route(body: Body) -> Call:
    """Every text is read whole, so the options for truncation do nothing. The answer has no place for warnings."""
    ignored = ("truncate", "truncation_direction", "model")
    check_keys(body, "raw_scores", "return_text", "top_n", *ignored, required=("query", "texts"))
    for name in ("raw_scores", "return_text"):
        check_choice(name, body.get(name), True, False, None)

    def row(one: ScoredPassage) -> Body:
        found = {"index": one.index, "score": one.raw_score if body.get("raw_scores") else one.score}
        return found | ({"text": one.text} if body.get("return_text") else {})

    def answer(result: FilterResult, notes: list[str]) -> list[Body]:
        return list(map(row, result.kept))

    return Call(_query(body), read_passages(body, _string, "texts"), _ranking(body), answer)


def _ranking(body: Body) -> Selection:
    """Best first, with no threshold and no floor on answerability. A score does not depend on the other documents."""
    return Selection(threshold=0, top_n=body.get("top_n"), relative=False)


def _query(body: Body) -> str:
    if not isinstance(query := body["query"], str):
        raise ValueError('"query" must be a string.')
    return query


def _string(document: object, where: str) -> Passage:
    if not isinstance(document, str):
        raise ValueError(f"{where}: expected a string, got {type(document).__name__}.")
    return Passage(document)


def _opening(text: str, tokens: int, tokenizer: Tokenizer) -> str:
    """The words that hold a text's first tokens, as they were written, so that spans still index the original."""
    if tokens > len(text):
        return text
    letters = tokenizer.letters(clean(text))
    if len(letters) <= tokens:
        return text
    starts, (last,) = token_words(text, [int(letters[:tokens].sum())])
    return text[: [*starts, len(text)][last + 1]]


def _span_limits(asked: object) -> tuple[float, int | None] | None:
    """The score that a span must pass and the most spans of one document, if any are wanted."""
    if asked is None:
        return None
    if not isinstance(asked, dict) or not asked.keys() <= {"mode", "threshold", "max_spans"}:
        raise ValueError('"relevant_spans" must be an object with "mode", and perhaps "threshold" and "max_spans".')
    check_choice("relevant_spans.mode", asked.get("mode"), "enabled", "disabled")
    least = _LEAST_SPAN_SCORE if asked.get("threshold") is None else asked["threshold"]
    check_number("relevant_spans.threshold", least, 0, 1)
    if (most := asked.get("max_spans")) is not None:
        check_count("relevant_spans.max_spans", most, 1)
    return (least, most) if asked["mode"] == "enabled" else None


def _relevant_spans(one: ScoredPassage, attention: Attention, least: float, most: int | None) -> list[Body]:
    """A document's sentences, rows and items, best first, each with the worth that pruning gives it."""
    if not any(attention.weights):
        return []
    outline = Outline(one.passage.text)
    sums = attention.sums([part.start for part in outline.segments])
    scored = sorted(zip(worths(outline, sums, one.score), outline.segments, strict=True), key=lambda own: -own[0])
    return [{"start": part.start, "end": part.end, "score": worth} for worth, part in scored[:most] if worth > least]
