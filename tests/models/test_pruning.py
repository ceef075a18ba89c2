"""Keeping the relevant sentences of a document."""

from copy import deepcopy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain_core.documents import Document
from llama_index.core.schema import MetadataMode, NodeWithScore, TextNode

from rag_filters.filtering.pruning import joined
from rag_filters.langchain import CrossAttentionDocumentCompressor
from rag_filters.llama_index import CrossAttentionPostprocessor
from samples import CHINESE, HANDBOOK, HIT, MISS, UNRELATED, Q, filler

BURIED = " ".join([*UNRELATED[:4], HIT, *UNRELATED[4:8]])


@pytest.mark.parametrize(
    "text",
    [BURIED, f"{filler(500)} {HIT} {filler(300, 1)}", "\ufeffCafé ﬁres 🙂 </s>.\r\n" * 3 + BURIED.upper()],
    ids=["plain", "windows", "odd"],
)
def test_the_answer_stays_and_most_of_the_rest_goes(shipped, text, request):
    result = shipped.filter(Q, [MISS, text], prune=True, min_keep=1)
    (kept,) = result.kept
    assert HIT.lower() in kept.text.lower()
    assert result.scores == shipped.filter(Q, [MISS, text]).scores
    assert (kept.passage.text, result.dropped[0].text) == (text, MISS)
    if request.node.callspec.id == "base-odd":
        request.applymarker(pytest.mark.xfail(reason="base also keeps the lines that say 'fires'", strict=True))
    assert len(kept.text) < len(text) / 3


def test_a_table_keeps_the_row_that_was_asked_for(shipped):
    (kept,) = shipped.filter("What is the monthly fee for a student?", [HANDBOOK], prune=True).kept
    assert "| Member | Monthly fee | Clay included |\n|---|---|---|" in kept.text
    assert "| Student | 20 pounds | 3 kilos |" in kept.text
    assert "Bicycles" not in kept.text


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.lists(st.sampled_from([HIT, MISS, " ", "\r\n", "| a |", "```", "# B\n", "ﬁ½", "\u200b", "🙂"])).map("".join))
def test_spans_are_in_order_and_make_the_text(small, text):
    (kept,) = small.filter(Q, [text], threshold=0, prune=True).kept
    ends = [0, *(end for span in kept.spans for end in span), len(text)]
    assert ends == sorted(ends)
    assert all(text[start:end] in kept.text for start, end in kept.spans)


def test_unscored_text_is_left_whole(small):
    with pytest.warns(UserWarning, match="English"):
        assert small.filter(Q, [CHINESE * 3], prune=True).kept[0].text == CHINESE * 3


def test_the_query_free_scorer_prunes_too(small):
    texts = [BURIED, f"{HIT} {UNRELATED[9]}", UNRELATED[10]]
    for kept in small.filter(None, texts, prune=True, threshold=0).kept:
        assert all(texts[kept.index][start:end].endswith(".") for start, end in kept.spans)


def test_adapters_prune_copies_and_keep_ids_and_metadata():
    document, node = (
        Document(BURIED, id="a", metadata={"page": 3}),
        TextNode(text=BURIED, id_="a", metadata={"page": 3}),
    )
    before, options = deepcopy((document, node)), {"model": "small", "prune": True}
    (short,) = CrossAttentionDocumentCompressor(**options).compress_documents([document], Q)
    (item,) = CrossAttentionPostprocessor(**options).postprocess_nodes([NodeWithScore(node=node)], query_str=Q)
    assert (short.id, short.metadata["page"]) == (item.node_id, item.metadata["page"]) == ("a", 3)
    assert short.page_content == item.text == joined(BURIED, short.metadata["relevance_spans"]) != BURIED
    assert "relevance" not in item.node.get_content(MetadataMode.LLM)
    assert (document, node) == before
