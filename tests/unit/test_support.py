"""The parts of the check that need no model: matching code and figures, and cutting windows."""

import pytest

from rag_filters import Citation
from rag_filters.checking.figures import Literals
from rag_filters.checking.model import TokenizedSegment, cut_windows

TEXT = """The committee approved a budget of 900 pounds for the wheel. The roof will cost 4,000 pounds.
The report was written by Ito. The freezer stays at -18 degrees. The effect had p < 0.05 in twelve trials.
Run `git push --force` to overwrite the branch. Set max_size in ~/.kiln.toml. The fee rose by 15% to $40.
It was paid on 2024-05-03."""

KNOWN = Literals([TEXT, "The gate closes at 18:00. See login.gov, which has IPv6."])


@pytest.mark.parametrize(
    "claim",
    [
        "The committee approved 900 pounds for a wheel.",
        "Ito wrote the report, and the roof will cost 4000 pounds.",
        "The roof will cost four thousand pounds.",
        "2. The freezer is kept at −18 degrees [3].",
        "In 12 trials the effect had p<0.05.",
        "Overwrite the branch with `git push --force`.",
        "```sh\ngit push --force\n```",
        "You can set **max_size** in ~/.kiln.toml.",
        "The fee is now 40 dollars.",
        "The fee was paid on 3 May 2024.",
        "The gate closes at 6 pm, and _never_ later.",
        "Login.gov is IPv6-only.",
        *(f"Ito wrote it {mark}." for mark in ("[doc2]", "[7][8]", "[^7]", "【7†source】", "(Source 7)", "[a_b.md]")),
    ],
)
def test_the_sources_code_and_values_leave_the_verdict_to_the_model(claim):
    assert (list(KNOWN.changed_code(claim)), KNOWN.has_new_figure(claim)) == ([], False)


@pytest.mark.parametrize(
    ("claim", "changed"),
    [
        ("The report was written by Ito 和田.", "和田."),
        ("Run git push-force to overwrite the branch.", "push-force"),
        ("Run git push -force to overwrite the branch.", "-force"),
        ("Run `git push-force` to overwrite the branch.", "`git push-force`"),
        ("Run `git push --for` to overwrite the branch.", "`git push --for`"),
        ("Set min_size in ~/.kiln.toml.", "min_size"),
        ("Set max_size in ~/.oven.toml.", "~/.oven.toml."),
    ],
)
def test_changed_code_is_found(claim, changed):
    assert [claim[start:end] for start, end in KNOWN.changed_code(claim)] == [changed]


@pytest.mark.parametrize(
    "claim",
    [
        "The committee approved a budget of 800 pounds for the wheel.",
        "The roof will cost 400 pounds.",
        "The freezer stays at 18 degrees.",
        "The effect had p < 0.5 in twelve trials.",
        "The effect had p < 0.05 in eleven trials.",
        "The fee rose by 15% to €40.",
        "The gate closes at 6 am.",
    ],
)
def test_a_changed_value_is_found(claim):
    assert KNOWN.has_new_figure(claim)


def test_windows_hold_every_token_once_and_repeat_the_context():
    heading = TokenizedSegment(Citation(0, 0, 1), [1, 2])
    parts = [
        heading,
        *(TokenizedSegment(Citation(0, 1, 2), [number] * size, [0]) for number, size in enumerate((6, 6, 25), 10)),
    ]
    found = list(cut_windows(parts, 10))
    own = [token for window in found for token in window.ids[-len(window.owners) :]]
    assert own == [token for part in parts for token in part.ids]
    assert {(tuple(window.ids[:2]), len(window.ids) <= 10) for window in found} == {((1, 2), True)}
    assert found[0].owners == [0, 0, *[1] * 6]
