"""The part of the check that needs no model: proposing citations, and matching figures and code."""

import pytest
from rag_filters.summarizing.checking import Checker

from rag_filters import Passage
from rag_filters.summarizing.hqfs.sources import read_sentences

TEXT = """The committee approved a budget of 900 pounds for the wheel. The roof will cost 4,000 pounds.
The report was written by Ito. The freezer stays at -18 degrees. The effect had p < 0.05 in twelve trials.
Run `git push --force` to overwrite the branch. Set max_size in ~/.kiln.toml. The fee rose by 15% to $40.
It was paid on 2024-05-03."""


def check(claim, believed=True):
    (sentence,) = Checker(read_sentences([Passage(TEXT)]), lambda *_: believed)(claim)
    return sentence


@pytest.mark.parametrize(
    ("claim", "cited"),
    [
        ("The committee approved 900 pounds for a wheel.", ["committee"]),
        ("Ito wrote the report, and the roof will cost 4000 pounds.", ["roof", "Ito"]),
        ("2. The freezer is kept at −18 degrees [3].", ["freezer"]),
        ("In 12 trials the effect had p<0.05.", ["effect"]),
        ("Overwrite the branch with `git push --force`.", ["push"]),
        ("```sh\ngit push --force\n```", ["push"]),
        ("You can set **max_size** in ~/.kiln.toml.", ["max_size"]),
        ("The fee is now 40 dollars.", ["fee"]),
        ("The fee was paid on 3 May 2024.", ["fee", "paid"]),
    ],
)
def test_exact_figures_and_code_leave_the_verdict_to_the_model(claim, cited):
    sentence = check(claim)
    assert (sentence.text, sentence.supported, check(claim, believed=False).supported) == (claim, True, False)
    assert all(word in TEXT[one.start : one.end] for word, one in zip(cited, sentence.citations, strict=True))


@pytest.mark.parametrize(
    "claim",
    [
        "The committee approved a budget of 800 pounds for the wheel.",
        "The roof will cost 400 pounds.",
        "The roof will cost 900 pounds.",
        "The report was written by Ito 和田.",
        "Run git push-force to overwrite the branch.",
        "The freezer stays at 18 degrees.",
        "The effect had p > 0.05 in twelve trials.",
        "The effect had p 0.05 in twelve trials.",
        "The effect had p < 0.5 in twelve trials.",
        "The effect had p < 0.05 in eleven trials.",
        "Run git push -force to overwrite the branch.",
        "Run `git push-force` to overwrite the branch.",
        "Run `git push --for` to overwrite the branch.",
        "Set min_size in ~/.kiln.toml.",
        "Set max_size in ~/.oven.toml.",
        "The fee rose by 15% to €40.",
        "The fee rose by 40%.",
    ],
)
def test_a_changed_figure_or_name_fails_whatever_the_model_says(claim):
    sentence = check(claim)
    assert (sentence.supported, bool(sentence.citations)) == (False, True)


def test_a_copy_needs_no_model_and_an_invention_has_no_source():
    assert check("The report was written by Ito.", believed=False).supported
    assert (check("Otters sleep.").supported, check("Otters sleep.").citations) == (False, ())
