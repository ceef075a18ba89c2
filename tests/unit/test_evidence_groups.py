"""How the evidence for a summary is shared out among the generator's passes."""

from rag_filters import Passage
from rag_filters.summarizing.hqfs.sentences import read_sentences
from rag_filters.summarizing.writing import evidence_groups

LOG = read_sentences([Passage(" ".join(f"The crew reached port number {n} at dawn." for n in range(90)))])


def test_a_long_summary_is_written_from_each_stretch_of_the_source_in_turn():
    assert evidence_groups(LOG[::-1], 240) == [LOG[start : start + 30][::-1] for start in (0, 30, 60)]


def test_a_short_summary_or_a_short_source_takes_one_pass():
    assert evidence_groups(LOG[::-1], 120) == [LOG[::-1]]
    assert evidence_groups(LOG[:20], 240) == [LOG[:20]]
