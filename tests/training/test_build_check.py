"""Building a checker and fitting the quoting, on a few rows."""

import gzip
import json
from dataclasses import replace
from random import Random

import pytest

from rag_filters import HQFSSummarizer
from rag_filters.checking.stored import StoredChecker
from rag_filters_training.check import train
from rag_filters_training.check.data import overlaps, written
from rag_filters_training.check.evaluate import Scored, fit_settings, rates
from rag_filters_training.check.recipe import CheckRecipe, Stage
from rag_filters_training.cli import main
from rag_filters_training.common import trainer
from rag_filters_training.labelled import lists
from rag_filters_training.labelled.chunks import PIPELINES, office_chunks
from samples import HANDBOOK, HIT, MISS, PAIRS, Q

ROW = {"query": Q, "answer": f"{HIT} {MISS}", "false": [[24, 31, "Friday"], [33, 39, "Seals"]], "refusals": []}
RECIPE = """
kind = "check"
model = "google/flan-t5-small"
frozen_layers = 6
rank = 2
batch_size = 2
warm_up_steps = 1
[[stages]]
learning_rates = [5e-3, 1e-3]
answers = ["own"]
paired = ["own"]
mixture = { ragtruth = 1, faithful = 1, twins = 1, pairs = 5, misplaced = 1, copies = 1 }
"""


def write(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    text = "\n".join(map(json.dumps, rows)).encode()
    path.write_bytes(gzip.compress(text) if path.suffix == ".gz" else text)
    return path


def test_a_twins_spans_follow_its_changes():
    twin = written(ROW | {"passages": []}, ROW["false"])
    assert [twin.text[start:end] for start, end in twin.unsupported] == ["Friday", "Seals"]
    assert not overlaps(0, 24, twin.unsupported)


def test_a_killed_build_resumes_to_the_same_checker(tmp_path, monkeypatch):
    rows = [{"id": "a", "query": Q, "texts": [HIT], "answer": f"{HIT} {MISS}", "unsupported": [[33, 63]]}]
    for split in ("train", "validation"):
        write(tmp_path / f"grounding/ragtruth.{split}.jsonl.gz", rows)
        write(tmp_path / f"answers/own.{split}.jsonl", [ROW | {"sources": [{"text": f"{HIT} {MISS}"}]}])
    write(tmp_path / "helpdesk/validation.jsonl.gz", [{"docs": [{"text": "The kiln takes up to 40 pots at once."}]}])
    (tmp_path / "recipe.toml").write_text(RECIPE)
    monkeypatch.setattr(lists, "_HERE", tmp_path)
    monkeypatch.setattr(trainer, "_SAVE_STEPS", 2)

    def build(name):
        folders = [f"--data={tmp_path}", f"--cache={tmp_path / name}", f"--out={tmp_path / name / 'out'}"]
        return main(["build", str(tmp_path / "recipe.toml"), *folders, "--device=cpu"])

    seen, gradients = [], train.CheckerLearner.gradients

    def dying(learner, answer):
        seen.append(answer)
        if len(seen) == 7:
            raise KeyboardInterrupt
        return gradients(learner, answer)

    assert build("whole") == 0
    monkeypatch.setattr(train.CheckerLearner, "gradients", dying)
    assert build("killed") == 130
    before = len(seen)
    assert build("killed") == 0
    whole, resumed = (StoredChecker.read(tmp_path / name / "out") for name in ("whole", "killed"))
    assert (resumed.head, resumed.encoder, resumed.settings) == (whole.head, whole.encoder, whole.settings)
    assert (len(seen) - before, b"15 examples" in whole.card) == (15 - 4, True)


def test_the_threshold_suits_the_set_that_bears_least():
    random = Random(0)
    easy = [Scored(false, random.gauss(-3 if false else 3, 1), False) for false in (False, True) * 200]
    hard = [one._replace(logit=one.logit - 1) for one in easy]
    recipe = replace(CheckRecipe("unused", [Stage([1e-3, 0], {})]), rejected=0.1)
    settings = fit_settings({"easy": easy, "hard": hard}, recipe)
    assert rates(easy, settings)[0] < rates(hard, settings)[0] == pytest.approx(0.1, abs=0.01)
    assert (settings.figure_penalty, settings.own_threshold > settings.threshold) == (0, True)


@pytest.mark.parametrize("pipeline", PIPELINES)
def test_a_chunks_offsets_point_at_its_text(tmp_path, pipeline):
    chunks = office_chunks(write(tmp_path / "a.train.jsonl.gz", [{"path": "a/b.md", "text": HANDBOOK}]), pipeline)
    assert [one.text.split() for one in chunks] == [HANDBOOK[one.start : one.end].split() for one in chunks] != []
    assert "a/b.md" in chunks[0].metadata.values()


def test_quoting_is_fitted_into_a_saved_folder(summarizer, tmp_path):
    rows = [
        {
            "query": query,
            "answers": [text],
            "docs": [{"text": text, "relevant": True}, {"text": MISS, "relevant": False}],
        }
        for query, text in PAIRS
    ]
    summarizer.save_pretrained(folder := tmp_path / "model")
    assert main(["quoting", str(folder), str(write(tmp_path / "lists.jsonl", rows)), "--declined=0.3"]) == 0
    fitted = HQFSSummarizer.from_pretrained(folder)
    assert sum(fitted.summarize([text, MISS], query).answered for query, text in PAIRS) == len(PAIRS) - 1
