"""Cutting text into sentences, and reading passages as the summarizer does."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rag_filters import Passage
from rag_filters.summarizing.hqfs.sentences import read_sentences
from rag_filters.text.segments import split
from rag_filters.text.units import Excerpt, Outline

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
STRUCTURE = [
    "1. ",
    "2) ",
    "    ",
    "\t",
    "a,b",
    "----",
    "~~~~",
    "===",
    "a = 1",
    "{",
    '"k": ',
    "},",
    "[",
    ":",
    "<tr>",
    "</table>",
]
STRUCTURE += [
    "--flag  ",
    "Q: ",
    "+---+",
    "\f",
    "\x00",
    "\ud800",
    "🙂",
    "e\u0301",
    '"',
    "\r",
    "\u2028",
    "\x85",
    "> ",
    "x.Y ",
]


def parts(text):
    return [text[one.start : one.end] for one in split(text)]


@settings(derandomize=True, max_examples=600, deadline=None)
@given(st.lists(st.sampled_from([*BITS, "é", "?", "。", "x" * 700, *STRUCTURE])).map("".join))
def test_segments_cover_all_but_white_space_in_order(text):
    assert "".join("".join(parts(text)).split()) == "".join(text.split())
    assert all(part == part.strip() != "" for part in parts(text))
    outline = Outline(text)
    for at, one in enumerate(outline.segments):
        excerpt = Excerpt(outline)
        excerpt.add([at])
        edges = [0, *(edge for span in excerpt.spans for edge in span), len(text)]
        assert edges == sorted(edges)
        assert any(start <= one.start and one.end <= end for start, end in excerpt.spans)


@pytest.mark.parametrize(
    "expected",
    [
        ["It costs 3.50 pounds, e.g. in Fig. 2.", "Ask J. K. Ito."],
        ["It is barred under Harlow v. Pike, 212 F. Supp. 3d 88 (D. Vt. 2016), as notice came late.", "Costs stay."],
        ["It carries max. 300 kg, or approx. five sacks.", "Call System.Console or fmt.Println(x) here."],
        ["The deck is long.[3]", "Trains stopped.[4]"],
        ["窑每周二烧一次。", "作品要放好。"],
        ["भट्ठी मंगलवार को जलती है।", "बर्तन लाओ।"],
        ["هل الفرن ساخن؟", "نعم هو ساخن."],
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


@pytest.mark.parametrize(
    "table",
    [
        "| Member | Fee |\n|---|---|\n| Adult | 40 |",
        "Member,Fee\nChild,10\nAdult,40",
        "Member\tFee\nChild\t10\nAdult\t40",
        "Member   Fee\n------   ---\nAdult    40",
        "+--------+-----+\n| Member | Fee |\n+========+=====+\n| Adult  | 40  |\n+--------+-----+",
        "<table><tr><th>Member</th><th>Fee</th></tr><tr><td><b>Adult</b></td><td>40</td></tr></table>",
    ],
)
def test_a_row_is_read_with_its_header(table):
    row = read_sentences([Passage(table)])[-1]
    assert row.text == "Member: Adult; Fee: 40."
    assert "Member" not in row.verbatim


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("It holds 10⁶ cells in 2 m², at 10⁻³ bar.", "It holds 10^6 cells in 2 m^2, at 10^−3 bar."),
        ("Add 1½ cups, then ¾ more.", "Add 1 1/2 cups, then 3/4 more."),
        ("It is 101₂ in binary, as H₂O is water.", "It is 101_2 in binary, as H2O is water."),
        ("Use 2**10 or 3**4, not **less**.", "Use 2**10 or 3**4, not less."),
        (">50 kg needs two people.", ">50 kg needs two people."),
        ("> 50 kg needs two people.", "> 50 kg needs two people."),
        ("> >= 5 is too many.", ">= 5 is too many."),
        ("- 5 degrees is the lowest.", "- 5 degrees is the lowest."),
        ("THE PUMP DRAWS 5 MW AT MOST.", "the pump draws 5 MW at most."),
    ],
)
def test_reading_changes_no_figure_and_no_sign(text, expected):
    assert [one.text for one in read_sentences([Passage(text)])] == [expected]


def test_a_table_that_runs_into_a_fence_loses_nothing():
    assert parts("<table>\n```\n</table>\na = 1\n```\nRain.") == ["<table>\n```\n</table>", "a = 1\n```", "Rain."]
