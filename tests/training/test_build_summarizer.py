"""Building a summarizer, on a few rows and a BART with random weights."""

import json

import pytest
import torch

from rag_filters import HQFSSummarizer
from rag_filters.models.hub import Hub
from rag_filters.summarizing.hqfs.inputs import GeneratorSettings
from rag_filters.summarizing.stored import StoredSummarizer
from rag_filters_training.cli import main
from rag_filters_training.hqfs.adapting import GeneratorExample, GeneratorLearner, ReferenceSentence
from rag_filters_training.hqfs.recipe import AdapterRecipe
from rag_filters_training.labelled import lists
from samples import HIT, MISS, PAIRS

RECIPE = """
kind = "hqfs"
sources = [
    {{ name = "train", kind = "labelled", ranker = 9, blend = 9, generator = 9, passes = 2 }},
    {{ name = "public.jsonl", generator = 9 }},
]
[ranker]
model = "cross-encoder/ms-marco-MiniLM-L6-v2"
learning_rate = 1e-3
batch_size = 4
epochs = 1
lora_rank = 2
lora_modules = '.*query'
loss = "listwise"
blend = true
[generator]
model = {model}
frozen_layers = 1
rank = 2
warm_up_steps = 1
settings = {{ prompt = "{{guidance}}{{separator}}{{source}}", beams = 1, mask = "<unk>" }}
"""


def learner(folder, **changes):
    recipe = AdapterRecipe(str(folder), GeneratorSettings("{source}", beams=1), frozen_layers=1, rank=2, **changes)
    return GeneratorLearner(folder, recipe, torch.device("cpu"), 0)


def test_one_command_makes_a_summarizer_and_a_second_run_repeats_no_training(stock_folder, tmp_path, monkeypatch):
    ours = [
        {"query": query, "sources": [{"text": f"{MISS} {text}"}], "relevant": [0], "summaries": [f"{text} {text}"]}
        for query, text in PAIRS
    ]
    public = [{"documents": [text], "summary": f"{text} The moon is made of 40 tons of cheese."} for _, text in PAIRS]
    (tmp_path / "summaries").mkdir()
    for name, rows in {"summaries/a.train": ours, "summaries/a.validation": ours, "public": public}.items():
        (tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (tmp_path / "recipe.toml").write_text(RECIPE.format(model=json.dumps(str(stock_folder("bart")))))
    monkeypatch.setattr(lists, "_HERE", tmp_path)
    command = ["build", str(tmp_path / "recipe.toml"), f"--data={tmp_path}", f"--cache={tmp_path / 'cache'}"]
    assert main([*command, f"--out={tmp_path / 'first'}"]) == 0
    monkeypatch.setattr(GeneratorLearner, "gradients", None)
    assert main([*command, f"--out={tmp_path / 'second'}"]) == 0
    first, second = (StoredSummarizer.open(tmp_path / name, Hub()) for name in ("first", "second"))
    assert (first.generator.adapter, first.lengths, first.ranker) == (
        second.generator.adapter,
        second.lengths,
        second.ranker,
    )
    assert "| public.jsonl | 4 | 1 | 1.0 | 50% of 8 |" in first.card.decode()
    built = HQFSSummarizer.from_pretrained(tmp_path / "first")
    assert built._runtime.generator().lengths.abs().sum() > 0
    # Whatever a random generator writes, only the source's own words get out.
    assert built.summarize([HIT], length=10).text == HIT


def test_references_that_share_an_input_get_the_gradients_that_they_get_alone(stock_folder):
    own, ids = learner(stock_folder("bart")), [3, 9, 20, 31, 7, 1]
    references = [[ReferenceSentence([9, 20], 1.0)], [ReferenceSentence([31, 7, 9, 11], 1.0)]]
    together = own.gradients(GeneratorExample(ids, references, 2**0.5))[2]
    alone = [own.gradients(GeneratorExample(ids, [one], 1.0))[2] for one in references]
    found, expected = (torch.cat([x.flatten() for x in some]) for some in (together, map(torch.add, *alone)))
    assert torch.cosine_similarity(found, expected, dim=0) > 0.99
    assert float(found.norm()) == pytest.approx(float(expected.norm()), rel=0.05)


def test_a_sentence_that_its_input_lacks_counts_for_less(stock_folder):
    own = learner(stock_folder("bart"), unsupported_weight=0.0)
    losses = [
        own.gradients(GeneratorExample([3, 9, 1], [[ReferenceSentence([20] * 9, support)]], 1.0))[0]
        for support in (1.0, 0.0)
    ]
    assert losses[1] < losses[0] / 4
