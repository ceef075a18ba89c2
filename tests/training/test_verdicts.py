"""What the generator learns beside writing."""

import json
from random import Random

import pytest

from rag_filters import HQFSSummarizer
from rag_filters_training.cli import main
from rag_filters_training.qfs.verdicts import READERS, Verdict
from samples import HIT, MISS, PAIRS, Q

FIRED, COOLED = "The kiln is fired by the manager alone.", "The kiln does not cool before Thursday noon."
RECIPE = """
sources = [{ name = "tasks.jsonl", generator = 1 }, { name = "claims.jsonl", kind = "claims", generator = 99 }]
[ranker]
model = "unused"
learning_rate = 1e-3
batch_size = 1
[generator]
model = "google/flan-t5-small"
learning_rate = 5e-3
batch_size = 1
lora_rank = 2
lora_modules = 'decoder.*\\.(o|wo)'
int8 = true
shortlist = 2
settings = { beams = 1, least_belief = 0.7 }
"""


def write(path, rows):
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


def read(kind, tmp_path, rows):
    return list(READERS[kind](write(tmp_path / "rows.jsonl", rows), Random(0)))


def turn(text, reference="Thanks."):
    return {"query": Q, "docs": [{"text": text, "relevant": True}], "reference": reference}


def test_only_a_changed_sentence_is_false(tmp_path):
    found = read("corrupted", tmp_path, [turn(f"{FIRED} {COOLED} Shelf {number}.") for number in range(30)])
    assert {(one.asked, one.reply) for one in found} == {
        (FIRED, "Yes"),
        (COOLED, "Yes"),
        ("The kiln is not fired by the manager alone.", "No"),
        ("The kiln does cool before Thursday noon.", "No"),
    }
    assert all((one.asked in one.text) == (one.reply == "Yes") for one in found)


def test_an_answers_small_talk_is_not_taught_as_true(tmp_path):
    reference = "Only the manager fires the kiln. I hope that your kiln brings years of happy pottery."
    assert read("references", tmp_path, [turn(FIRED, reference)]) == [
        Verdict(FIRED, "Only the manager fires the kiln.", "Yes")
    ]


def test_a_list_with_nothing_relevant_is_refused(tmp_path):
    other = {"text": MISS, "relevant": False}
    rows = [{"query": Q, "docs": [other, {"text": HIT, "relevant": True}], "answers": ["Tuesday"]}]
    assert read("answerable", tmp_path, [*rows, {"query": Q, "docs": [other]}]) == [
        Verdict(HIT, Q, "Tuesday", is_claim=False),
        Verdict(MISS, Q, "unanswerable", is_claim=False),
    ]


def test_a_claim_without_its_truth_names_its_line(tmp_path):
    with pytest.raises(ValueError, match=r"rows\.jsonl.*1.*supported"):
        read("claims", tmp_path, [{"claim": HIT, "title": "Kiln", "evidence": [HIT]}])


def test_the_generator_learns_its_verdicts_in_int8(tmp_path):
    write(tmp_path / "tasks.jsonl", [{"documents": [text], "query": q, "summary": text} for q, text in PAIRS])
    write(tmp_path / "claims.jsonl", [{"claim": MISS, "title": "Kiln", "evidence": [HIT], "supported": True}] * 30)
    (tmp_path / "recipe.toml").write_text(RECIPE)
    flags = [f"--data={tmp_path}", f"--recipe={tmp_path / 'recipe.toml'}", f"--out={tmp_path / 'out'}"]
    assert main(["generator", *flags]) == 0
    taught, shipped = (HQFSSummarizer.from_pretrained(one)._runtime.generator() for one in (tmp_path / "out", "base"))
    assert shipped.belief(f"Kiln: {HIT}", MISS) < 0.5 < 0.9 < taught.belief(f"Kiln: {HIT}", MISS)
