"""The default filter on small documents of the kinds that people really have."""

import json
from pathlib import Path

import pytest

from rag_filters import CrossAttentionFilter

CASES = [json.loads(line) for line in Path(__file__).with_name("documents.jsonl").read_text("utf-8").splitlines()]

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture(scope="module")
def base():
    return CrossAttentionFilter.from_pretrained()


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["kind"])
def test_what_is_left(base, case, request):
    if case["kind"] == "on topic, no answer":
        request.applymarker(pytest.mark.xfail(reason="base doubts this list, but not enough to empty it", strict=True))
    result = base.filter(case["query"], case["texts"], prune=case["call"] == "prune")
    left = "\n".join(one.text for one in result.kept)
    assert all(one.scored for one in result.passages)
    assert [part for part in case["holds"] if part not in left] == []
    assert [part for part in case["lacks"] if part in left] == []


def test_answerability_tells_a_list_with_the_answer_from_one_without(shipped, request):
    if request.node.callspec.params["shipped"] == "small":
        request.applymarker(pytest.mark.xfail(reason="small takes this near miss for an answer", strict=True))
    query, texts = next((case["query"], case["texts"]) for case in CASES if case["kind"] == "on topic, no answer")
    answered = shipped.filter(query, [*texts, "The tool keeps at most 30 backups."])
    assert shipped.filter(query, texts).answerability < 0.5 < answered.answerability


def test_a_list_with_no_answer_comes_back_empty_unless_the_caller_insists(base):
    query, texts = next((case["query"], case["texts"]) for case in CASES if case["kind"] == "on topic, no answer")
    result = base.filter(query, texts, min_answerability=0.5)
    assert [one.reason for one in result.dropped] == ["no_answer"] * 3
    assert [one.reason for one in base.filter(query, texts, min_answerability=0.5, min_keep=1).kept] == ["min_keep"]
    assert len(result.with_threshold(0).kept) == len(base.filter(query, texts, threshold=0).kept) == 3
    assert base.filter(query, [*texts, "The tool keeps at most 30 backups."], min_answerability=0.5).kept[0].index == 3


@pytest.mark.parametrize(
    "query", ["backup commands", "Summarize what the manual says about backups", "Backups are listed oldest first."]
)
def test_a_search_a_request_or_a_claim_needs_no_short_answer(base, query):
    assert base.filter(query, next(case["texts"] for case in CASES if case["kind"] == "on topic, no answer")).kept
