"""Query-free CODE."""

from collections import Counter
from dataclasses import replace
from itertools import pairwise
from statistics import fmean

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from rag_filters import CrossAttentionFilter
from rag_filters.filtering.code import group_pieces
from rag_filters.filtering.scoring import QueryFreeSettings
from rag_filters.filtering.stored import StoredFilter
from rag_filters.models.hub import Hub
from samples import HIT, MISS, UNRELATED, Q, filler

pytestmark = pytest.mark.filterwarnings("ignore:This model has no calibration")

TEXTS = [HIT, MISS, "Pots must be dry before they go into the kiln.", "The kiln cools for two days."]


@torch.inference_mode()
def summarize_plainly(folder):
    """The summary's tokens, each one's attention in every layer as `generate` saw it, and each document's columns."""
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = AutoModelForSeq2SeqLM.from_pretrained(folder, attn_implementation="eager")
    is_bart = model.config.model_type == "bart"
    ids = [tokenizer.bos_token_id] if is_bart else tokenizer("summarize:", add_special_tokens=False).input_ids
    columns = []
    for text in TEXTS:
        tokens = tokenizer(f" {text}", add_special_tokens=False).input_ids
        columns.append(range(len(ids), len(ids) + len(tokens)))
        ids += tokens
    output = model.generate(
        torch.tensor([[*ids, tokenizer.eos_token_id]]),
        max_new_tokens=64 + is_bart,
        num_beams=1,
        no_repeat_ngram_size=3,
        forced_bos_token_id=tokenizer.bos_token_id if is_bart else None,
        forced_eos_token_id=None,
        output_attentions=True,
        return_dict_in_generate=True,
    )
    steps = zip(output.sequences[0, 1:].tolist(), output.cross_attentions, strict=True)
    summary, attentions = zip(*(step for step in steps if step[0] not in tokenizer.all_special_ids), strict=True)
    return summary, attentions, columns


@pytest.fixture(scope="module", params=["google-t5/t5-small", "facebook/bart-base"])
def plain(request):
    stored = StoredFilter.open(request.param, Hub())
    return stored, *summarize_plainly(stored.base_folder)


@pytest.mark.parametrize(("alpha", "beta", "layer", "ngram"), [(0.6, 0.2, -1, 1), (1.3, 0.7, 2, 2), (1.0, 0.0, 0, 1)])
def test_r_is_the_papers_formula(plain, tmp_path, alpha, beta, layer, ngram):
    stored, summary, attentions, columns = plain
    units = list(map(str, summary)) if ngram == 1 else [f"{a} {b}" for a, b in pairwise(["^", *summary])]
    counts = Counter(units[::2] + units[:3])
    expected = []
    for document in columns:
        terms = []
        for unit, layers in zip(units, attentions, strict=True):
            p = (counts[unit] + 1) / (counts.total() + len(counts) + 1)
            weights = layers[layer][0, :, -1].mean(dim=0).tolist()
            terms.append(p**-beta * fmean(weights[x] ** alpha for x in document))
        expected.append(fmean(terms))

    replace(stored, query_free=QueryFreeSettings(counts=dict(counts))).save(tmp_path)
    options = {"alpha": alpha, "beta": beta, "layer": layer, "ngram": ngram, "dtype": "float32", "device": "cpu"}
    found = CrossAttentionFilter.from_pretrained(tmp_path, **options).filter(None, TEXTS)
    assert found.raw_scores == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("kind", ["t5", "bart"])
def test_r_at_delta_is_dropped(stock_folder, kind):
    raw = CrossAttentionFilter.from_pretrained(stock_folder(kind)).filter(None, TEXTS).raw_scores
    delta = sorted(raw)[1]
    result = CrossAttentionFilter.from_pretrained(stock_folder(kind), delta=delta).filter(Q, TEXTS, order="input")
    assert [passage.index for passage in result.kept] == [i for i, r in enumerate(raw) if r > delta]


def test_a_stock_model_warns_and_has_no_recall_target(stock_folder):
    with pytest.warns(UserWarning, match="no calibration"):
        stock = CrossAttentionFilter.from_pretrained(stock_folder("t5"), method="summary")
    with pytest.raises(ValueError, match="needs a calibration"):
        stock.filter(None, TEXTS, recall=0.9)


def test_no_query_selects_the_summary_method(tiny):
    with pytest.warns(UserWarning, match="no calibration"):
        found = tiny.filter(None, [*TEXTS, "", "</s> \ud800"])
    assert [r > 0 for r in found.raw_scores] == [True] * 4 + [False, True]


def test_overriding_alpha_sets_the_stored_delta_aside(stock_folder, tmp_path):
    CrossAttentionFilter.from_pretrained(stock_folder("t5"), alpha=0.5, delta=1e6).save_pretrained(tmp_path)
    assert CrossAttentionFilter.from_pretrained(tmp_path, alpha=0.5).filter(None, TEXTS).kept == []
    with pytest.warns(UserWarning, match="Overriding alpha"):
        assert CrossAttentionFilter.from_pretrained(tmp_path, alpha=0.9).filter(None, TEXTS).kept


def test_a_list_that_overflows_the_model_is_read_to_its_end(stock_folder):
    bart = CrossAttentionFilter.from_pretrained(stock_folder("bart"))
    first, second = (bart.filter(None, [*UNRELATED, f"{filler(300)} {end}"]).raw_scores for end in (HIT, MISS))
    assert min(first) > 0
    assert first[-1] != second[-1]


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.integers(1, 150), min_size=1, max_size=30), st.integers(8, 100), st.integers(0, 1))
def test_groups_fit_and_lose_nothing(lengths, room, gap):
    groups = group_pieces(torch.arange(sum(lengths)).split(lengths), room, gap)
    assert all(0 < sum(len(piece.ids) + gap for piece in group) - gap <= room for group in groups)
    assert sorted(token for group in groups for piece in group for token in piece.ids.tolist()) == [
        *range(sum(lengths))
    ]
