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
_DEFAULT_SPAN_THRESHOLD = 0.1


def cohere_route(version: str, body: Body, tokenizer: Tokenizer) -> Call:
    """Cohere's route. Both versions take the options of either, since LiteLLM sends v1's options to v2."""
    check_keys(body, *_COHERE_OPTIONS, "model", "max_chunks_per_doc", "priority")
    check_choice("return_documents", body.get("return_documents"), True, False, None)
    if (max_tokens := body.get("max_tokens_per_doc")) is not None:
        check_count("max_tokens_per_doc", max_tokens, 1)
    span_limits = _span_limits(body.get("relevant_spans"))
    rank_fields = body.get("rank_fields") or []
    if not isinstance(rank_fields, list) or not all(isinstance(name, str) for name in rank_fields):
        raise ValueError('"rank_fields" must be a list of strings.')
    order = {name: place for place, name in enumerate(dict.fromkeys(rank_fields or ["text"]))}
    full_texts: list[str] = []
    field_notes: list[str] = []

    def passage(document: object, where: str) -> Passage:
        if isinstance(document, dict):
            parts = sorted((order[key], part) for key, part in document.items() if key in order and part is not None)
            if not all(isinstance(part, str) for _, part in parts) or not (parts or rank_fields):
                raise ValueError(f"{where}: expected a string, or an object with strings in {', '.join(order)}.")
            if not parts and not field_notes:
                field_notes.append(f"A document with none of the rank_fields scores 0. The first is {where}.")
            document = "\n\n".join(part for _, part in parts)
        full_texts.append(_string_passage(document, where).text)
        return Passage(full_texts[-1] if max_tokens is None else _truncate(full_texts[-1], max_tokens, tokenizer))

    def row(scored: ScoredPassage, attention: Attention) -> Body:
        entry: dict[str, Any] = {"index": scored.index, "relevance_score": scored.score}
        if body.get("return_documents"):
            original = body["documents"][scored.index]
            entry["document"] = {"text": full_texts[scored.index]} | (original if isinstance(original, dict) else {})
        if span_limits and (spans := _relevant_spans(scored, attention, *span_limits)):
            entry["relevant_spans"] = spans
        return entry

    def answer(result: FilterResult, notes: list[str]) -> Body:
        rows = [row(scored, result._attention[scored.index]) for scored in result.kept]
        meta = {"api_version": {"version": version}, "warnings": notes + field_notes}
        return {"id": str(uuid.uuid4()), "results": rows, "meta": meta}

    # A cross-encoder scores a document's units only when it is to prune.
    selection = replace(_ranking(body), prune=span_limits is not None)
    return Call(_query(body), read_passages(body, passage), selection, answer)


def rerank_route(body: Body, tokenizer: Tokenizer) -> Call:
    """Text Embeddings Inference's route. At the same address, vLLM takes Cohere's body and returns the documents."""
    if "documents" not in body or "texts" in body:
        return _tei_route(body)
    supported = {key: value for key, value in body.items() if key != "truncate_prompt_tokens"}
    return cohere_route("1", {"return_documents": True} | supported, tokenizer)


def _tei_route(body: Body) -> Call:
    """Text Embeddings Inference's route. Texts are read whole, so the options for truncation do nothing.

    The response has no field for warnings.
    """
    ignored = ("truncate", "truncation_direction", "model")
    check_keys(body, "raw_scores", "return_text", "top_n", *ignored, required=("query", "texts"))
    for name in ("raw_scores", "return_text"):
        check_choice(name, body.get(name), True, False, None)

    def row(scored: ScoredPassage) -> Body:
        entry = {"index": scored.index, "score": scored.raw_score if body.get("raw_scores") else scored.score}
        return entry | ({"text": scored.text} if body.get("return_text") else {})

    def answer(result: FilterResult, notes: list[str]) -> list[Body]:
        return list(map(row, result.kept))

    return Call(_query(body), read_passages(body, _string_passage, "texts"), _ranking(body), answer)


def _ranking(body: Body) -> Selection:
    """Rank best first, with no threshold or minimum answerability. A score does not depend on other documents."""
    return Selection(threshold=0, top_n=body.get("top_n"), relative=False)


def _query(body: Body) -> str:
    if not isinstance(query := body["query"], str):
        raise ValueError('"query" must be a string.')
    return query


def _string_passage(document: object, where: str) -> Passage:
    if not isinstance(document, str):
        raise ValueError(f"{where}: expected a string, got {type(document).__name__}.")
    return Passage(document)


def _truncate(text: str, max_tokens: int, tokenizer: Tokenizer) -> str:
    """Cut a text after the word that holds its last allowed token. It stays verbatim, so spans index the original."""
    if max_tokens > len(text):
        return text
    letters = tokenizer.letters(clean(text))
    if len(letters) <= max_tokens:
        return text
    starts, (last,) = token_words(text, [int(letters[:max_tokens].sum())])
    return text[: [*starts, len(text)][last + 1]]


def _span_limits(options: object) -> tuple[float, int | None] | None:
    """Parse "relevant_spans" into a score threshold and the most spans per document, or None if spans are off."""
    if options is None:
        return None
    if not isinstance(options, dict) or not options.keys() <= {"mode", "threshold", "max_spans"}:
        raise ValueError('"relevant_spans" must be an object with "mode", and perhaps "threshold" and "max_spans".')
    check_choice("relevant_spans.mode", options.get("mode"), "enabled", "disabled")
    threshold = _DEFAULT_SPAN_THRESHOLD if options.get("threshold") is None else options["threshold"]
    check_number("relevant_spans.threshold", threshold, 0, 1)
    if (max_spans := options.get("max_spans")) is not None:
        check_count("relevant_spans.max_spans", max_spans, 1)
    return (threshold, max_spans) if options["mode"] == "enabled" else None


def _relevant_spans(doc: ScoredPassage, attention: Attention, cutoff: float, limit: int | None) -> list[Body]:
    """List a document's sentences, rows and items, best first, each with the score that pruning gives it."""
    if not any(attention.weights):
        return []
    outline = Outline(doc.passage.text)
    sums = attention.sums([part.start for part in outline.segments])
    ranked = sorted(zip(worths(outline, sums, doc.score), outline.segments, strict=True), key=lambda pair: -pair[0])
    return [{"start": part.start, "end": part.end, "score": worth} for worth, part in ranked[:limit] if worth > cutoff]
