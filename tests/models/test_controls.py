"""Budgets, copies, pinned documents and reasons, through a real filter."""

import pytest

from rag_filters import Passage
from samples import CHINESE, HIT, MISS, UNRELATED, Q

SECOND = "In December the kiln is fired on Fridays as well."
BURIED = " ".join([*UNRELATED[:4], HIT, *UNRELATED[4:8]])


def reasons(result):
    return [one.reason for one in result.passages]


def test_every_document_has_a_reason(small):
    with pytest.warns(UserWarning, match="English"):
        result = small.filter(Q, [HIT, MISS, CHINESE, UNRELATED[1], HIT.upper()], pinned=[3], dedupe=True)
    assert sorted(reasons(result)) == ["duplicate", "irrelevant", "pinned", "relevant", "unreadable"]
    assert [one.reason for one in result.kept] == ["relevant", "pinned", "unreadable"]
    assert reasons(small.filter(Q, [MISS], min_keep=1)) == ["min_keep"]
    assert sorted(reasons(small.filter(Q, [HIT, SECOND], top_n=1))) == ["relevant", "top_n"]


@pytest.mark.parametrize("tokenizer", [str.split, lambda text: len(text.split())])
def test_the_budget_is_counted_with_the_users_tokenizer(small, tokenizer):
    for budget, expected in ((16, ["relevant"] * 2), (8, ["relevant", "budget"]), (5, ["budget"] * 2)):
        assert reasons(small.filter(Q, [HIT, SECOND], max_tokens=budget, tokenizer=tokenizer)) == expected


@pytest.mark.parametrize("budget", [8, 20, 40, 200])
def test_pruned_parts_fill_the_budget(small, budget):
    result = small.filter(Q, [BURIED, f"{UNRELATED[9]} {SECOND}"], max_tokens=budget, tokenizer=str.split, prune=True)
    for selected in (result, result.with_threshold(0)):
        assert HIT in " ".join(one.text for one in selected.kept)
        assert sum(len(one.text.split()) for one in selected.kept) <= budget


def test_a_script_that_the_model_lacks_still_takes_up_the_budget(small):
    with pytest.warns(UserWarning, match="English"):
        assert reasons(small.filter(Q, [CHINESE], max_tokens=len(CHINESE) // 2)) == ["budget"]


def test_a_pinned_document_is_never_dropped_or_pruned(small):
    with pytest.warns(UserWarning, match="pinned documents alone"):
        result = small.filter(Q, [HIT, BURIED, BURIED], pinned=[1, 2], prune=True, dedupe=True, top_n=1, max_tokens=5)
    assert [(one.text, one.reason) for one in result.kept] == [(BURIED, "pinned")] * 2


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"pinned": [1]}, ValueError, "past the end"),
        ({"pinned": [-1]}, ValueError, "pinned index"),
        ({"pinned": [True]}, ValueError, "pinned index"),
        ({"pinned": 0}, TypeError, "list of indices"),
        ({"max_tokens": 0}, ValueError, "max_tokens"),
        ({"dedupe": "yes"}, ValueError, "dedupe"),
        ({"max_tokens": 9, "tokenizer": "gpt2"}, TypeError, "tokenizer must"),
        ({"max_tokens": 9, "tokenizer": str.lower}, TypeError, "tokenizer must give"),
    ],
)
def test_a_bad_control_is_named(tiny, options, error, cause):
    with pytest.raises(error, match=cause):
        tiny.filter(Q, [HIT], **options)


LONG = "Unused clay can be returned to the shop. Bring the receipt and the original bag. Refunds go to your card."


def distinct(tiny, *texts):
    return [one.text for one in tiny.filter(Q, texts, threshold=0, dedupe=True, order="input").kept]


@pytest.mark.parametrize(
    "copy", [LONG, LONG.upper(), LONG.replace(" ", "\r\n", 5), LONG.replace("receipt", "**receipt**"), LONG[:-1] + "!"]
)
def test_a_copy_goes(tiny, copy):
    assert len(distinct(tiny, LONG, copy)) == 1


def test_of_two_near_copies_the_one_that_says_more_stays(tiny):
    longer = f"{LONG} Glaze is not included."
    assert distinct(tiny, LONG, longer) == distinct(tiny, longer, LONG) == [longer]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("It takes 30 days.", "It takes 60 days."),
        ("It takes 1.5 days.", "It takes 15 days."),
        ("Store at -5 degrees.", "Store at 5 degrees."),
        ("It draws 5 mW.", "It draws 5 MW."),
        ("Pass -v.", "Pass -V."),
        ("Use a != b.", "Use a = b."),
        ("This applies.", "This never applies."),
        ("You can ask.", "You can't ask."),
        ("This is legal.", "This is illegal."),
        ("Ask.", "Ask not."),
        ("", "It costs 4 pounds."),
    ],
)
def test_texts_that_differ_in_a_figure_or_a_negation_both_stay(tiny, first, second):
    assert len(distinct(tiny, f"{LONG} {first}", f"{LONG} {second}")) == 2


def test_the_same_words_under_another_title_are_no_copy(tiny):
    assert len(distinct(tiny, Passage("It opens at nine.", "Shop"), Passage("It opens at nine.", "Studio"))) == 2
