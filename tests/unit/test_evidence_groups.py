"""How the evidence for a summary is shared out among the generator's passes."""

from rag_filters import Passage
from rag_filters.summarizing.hqfs.inputs import Query
from rag_filters.summarizing.hqfs.sentences import read_sentences
from rag_filters.summarizing.writing import evidence_groups

KINDS = ("Sick", "Jury", "Study", "Parental", "Unpaid", "Parking")
POLICY = "\n\n".join(
    f"## {kind}\n\n{kind} days are counted. {kind} days need {'a form and ' * 14}a stamp." for kind in KINDS
)
TOPIC, GENERAL = Query("Summarize leave", ("leav",)), Query("", general=True)


def headings(groups):
    return [list(dict.fromkeys(sentence.heading for sentence in group)) for group in groups]


def test_the_best_sections_on_the_subject_get_a_group_each_in_source_order():
    ranked = read_sentences([Passage(POLICY)])[::-1]
    on_subject = [sentence for sentence in ranked if sentence.heading != "Parking"]
    assert headings(evidence_groups(TOPIC, ranked, on_subject, 90)) == [["Study"], ["Parental"], ["Unpaid"]]
    assert evidence_groups(TOPIC, ranked, on_subject, 30) == evidence_groups(TOPIC, ranked, ranked[:1], 120) == [ranked]


def test_a_general_summary_leaves_no_section_out():
    ranked = read_sentences([Passage(POLICY)])
    assert headings(evidence_groups(GENERAL, ranked, ranked, 60)) == [list(KINDS[:3]), list(KINDS[3:])]


def test_a_long_summary_is_written_in_parts_unless_the_source_is_short():
    sentences = read_sentences([Passage(" ".join(f"The crew reached port number {n} at dawn." for n in range(90)))])
    thirds = [sentences[start : start + 30][::-1] for start in (0, 30, 60)]
    assert evidence_groups(GENERAL, sentences[::-1], sentences, 240) == thirds
    assert evidence_groups(GENERAL, sentences[:20], sentences, 240) == [sentences[:20]]
