"""Inputs on which an answer or a verdict has gone wrong, with the shipped models."""

import json
from pathlib import Path

import pytest
from langchain_core.documents import Document

from rag_filters import Passage
from rag_filters.langchain import CrossAttentionDocumentCompressor
from samples import GERMAN, HIT, Q

CASES = [json.loads(line) for line in (Path(__file__).parents[1] / "stored/cases.jsonl").read_bytes().splitlines()]
# What the models have not learned.
UNLEARNED = {"source unread 2", "list all", "markdown", "speaker", "a bare figure"}


def cases(key):
    unlearned = pytest.mark.xfail(strict=True, reason="The model has not learned this.")
    own = (case for case in CASES if key in case)
    return [pytest.param(case, id=case["kind"], marks=[unlearned] * (case["kind"] in UNLEARNED)) for case in own]


def passages(case):
    return [Passage(one["text"], one.get("title"), **one.get("metadata", {})) for one in case["texts"]]


@pytest.mark.parametrize("case", cases("holds"))
def test_an_answer_keeps_its_meaning(summarizer, case):
    text = summarizer.summarize(passages(case), case["query"]).text
    assert [one for one in case["holds"] if one not in text] == []
    assert [one for one in case["lacks"] if one in text] == []


@pytest.mark.parametrize("case", cases("supported"))
def test_each_sentence_gets_its_verdict(summarizer, case):
    found = summarizer.check(case["answer"], passages(case), query=case["query"]).sentences
    pairs = zip(found, case["supported"], strict=True)
    assert [None if wanted is None else one.supported for one, wanted in pairs] == case["supported"]


@pytest.mark.parametrize("case", [case for case in CASES if case["call"] == "writer"], ids=lambda case: case["kind"])
def test_a_writers_whole_reply_comes_back(summarizer, case):
    summary = summarizer.summarize(passages(case), case["query"], writer=lambda _: case["answer"])
    assert summary.text.replace(" [unsupported]", "") == case["answer"]


def test_inline_reasoning_is_no_part_of_the_answer(summarizer):
    reply = "<think>\nLockers need a coin. The pool opens at 7 am.\n</think>\n\nOn weekdays it opens at 7 am."
    texts = ["The pool opens at 7 am on weekdays. Lockers need a coin."]
    summary = summarizer.summarize(texts, "When does the pool open?", writer=lambda _: iter(reply))
    assert (summary.text, summary.supported) == ("On weekdays it opens at 7 am.", True)


@pytest.mark.parametrize(
    "reply",
    [
        "The provided sources do not state how much the late fee is.",
        "Sorry, I couldn't find the amount in these documents.",
    ],
)
def test_a_refusal_in_the_llms_own_words_is_no_answer(summarizer, reply):
    texts = ["A late fee is charged for each day that a library book is overdue. Fees can be paid at the desk."]
    prompts = []
    summary = summarizer.summarize(
        texts, "What is the late fee for?", writer=lambda asked: prompts.append(asked) or reply
    )
    assert (len(prompts), summary.reason, summary.sentences) == (1, "no_answer", ())


def test_a_negative_answer_is_no_refusal(summarizer):
    texts, reply = ["Dental work is not covered by the plan."], "The plan does not cover dental work."
    summary = summarizer.summarize(texts, "Is dental work covered?", writer=lambda _: reply)
    assert (summary.text, summary.reason, len(summary.sentences[0].citations)) == (reply, "answered", 1)


@pytest.mark.parametrize("repeats", [1, 4])
def test_a_foreign_text_with_an_english_footer_is_unscored(small, repeats):
    footer = "This message is confidential and is meant only for the person to whom it is addressed. " * repeats
    with pytest.warns(UserWarning, match="cannot read 1 of the documents"):
        result = small.filter(Q, [f"{GERMAN}\n{footer}", HIT])
    assert [(one.index, one.scored) for one in result.kept] == [(1, True), (0, False)]


@pytest.mark.parametrize(("query", "best"), [(Q, 0), ("What is the refund policy?", 2), ("Where can I park?", 3)])
def test_the_compressor_reads_section_headers(query, best):
    sections = {
        "Kiln firing": "Every Tuesday at 9 am.",
        "Glaze delivery": "Every Friday at noon.",
        "Refunds": "Within 30 days, with the receipt.",
        "Parking": "Six spaces behind the building. Keep the kiln room door clear.",
    }
    documents = [Document(text, metadata={"Header 1": "Handbook", "Header 2": name}) for name, text in sections.items()]
    kept = CrossAttentionDocumentCompressor().compress_documents(documents, query)
    assert kept[0].page_content == documents[best].page_content
