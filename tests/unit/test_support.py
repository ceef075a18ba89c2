"""The check that a written sentence rests on its sources."""

import pytest

from rag_filters import Passage
from rag_filters.summarizing.answers.support import find_support
from rag_filters.summarizing.hqfs.sources import read_sentences

SOURCES = read_sentences(
    [
        Passage("The committee approved a budget of 900 pounds for the wheel. The roof will cost 4,000 pounds."),
        Passage("The report was written by Ito. Visitors may not open the kiln. Pots are glazed after the firing."),
    ]
)


@pytest.mark.parametrize(
    ("claim", "cited"),
    [
        ("The committee approved 900 pounds for a wheel.", [0]),
        ("The team said that the roof costs 4000 pounds.", [1]),
        ("Ito wrote the report, and the roof will cost 4,000 pounds.", [1, 2]),
        ("Visitors cannot open the kiln.", [3]),
    ],
)
def test_a_faithful_sentence_gets_its_sources(claim, cited):
    support = find_support(claim, SOURCES)
    assert support.supported
    assert sorted(map(SOURCES.index, support.cited)) == cited


@pytest.mark.parametrize(
    "claim",
    [
        "The committee approved a budget of 800 pounds for the wheel.",
        "The roof will cost 900 pounds.",
        "The report was written by Okafor.",
        "The committee rejected a budget of 900 pounds for the wheel.",
        "The committee has not approved a budget for the wheel.",
        "Visitors may open the kiln.",
        "Pots are glazed before the firing.",
        "Otters sleep in shallow water.",
    ],
)
def test_a_changed_or_invented_sentence_is_unsupported(claim):
    assert not find_support(claim, SOURCES).supported
