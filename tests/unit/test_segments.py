"""Cutting text into sentences, and reading passages as the summarizer does."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rag_filters import Passage
from rag_filters.summarizing.hqfs.sources import read_sentences
from rag_filters.text.segments import split

BITS = [
    "Dr. Ito",
    "fires it.",
    "It",
    "\n",
    "\r\n",
    "\n\n",
    " ",
    "# A",
    "| a | b |",
    "|---|---|",
    "```",
    "- ",
    "[a. B](c)",
]


def parts(text):
    return [text[one.start : one.end] for one in split(text)]


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.sampled_from([*BITS, "é", "?", "。", "x" * 700])).map("".join))
def test_segments_cover_all_but_white_space_in_order(text):
    assert "".join("".join(parts(text)).split()) == "".join(text.split())
    assert all(part == part.strip() != "" for part in parts(text))


@pytest.mark.parametrize(
    "expected",
    [
        ["It costs 3.50 pounds, e.g. in Fig. 2.", "Ask J. K. Ito."],
        ['She said "Stop."', "Nobody did."],
        ["Run `a. B` first.", "See [this. That](https://example.com/a_(b).html)."],
    ],
)
def test_sentences(expected):
    assert parts(" ".join(expected)) == expected


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_wrapping_and_line_ends_change_nothing(ending):
    text = "\ufeff# Kiln\n\nThe kiln is fired every\nTuesday. Bring clay.\n```\na = 1. B\n\nb\n```".replace(
        "\n", ending
    )
    found = read_sentences([Passage(text)])
    assert [one.text for one in found[:2]] == ["The kiln is fired every Tuesday.", "Bring clay."]
    assert [one.headings for one in found] == [("Kiln",)] * 3


def test_sections_come_from_headings_and_from_the_passage():
    found = read_sentences([Passage("One.\n# A\nTwo.\n## B\nThree.\n# C\nFour.", section=("Book",))])
    assert [one.headings[1:] for one in found] == [(), ("A",), ("A", "B"), ("C",)]
    assert [(one.headings[0], one.section) for one in found] == [("Book", number) for number in (1, 2, 3, 4)]


def test_overlapping_chunks_do_not_repeat_sentences():
    chunks = ["Clay is wet. Pots dry slowly. The kiln is", "dry slowly. The kiln is hot. Clay is wet."]
    found = read_sentences(list(map(Passage, chunks)))
    assert [one.text for one in found] == ["Clay is wet.", "Pots dry slowly.", "The kiln is hot."]


def test_the_same_words_under_another_title_are_kept():
    assert len(read_sentences([Passage("It opens at nine.", title) for title in ("Shop", "Studio")])) == 2


def test_a_row_is_read_with_its_header():
    (row,) = read_sentences([Passage("| Member | Fee |\n|---|---|\n| Adult | 40 |")])
    assert (row.text, row.verbatim) == ("Member: Adult; Fee: 40.", "| Adult | 40 |")
