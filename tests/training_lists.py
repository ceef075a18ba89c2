"""Small lists and a recipe for the commands that train a query-focused filter."""

import json
from random import Random

from rag_filters_training.cli import main
from samples import HIT, MISS, UNRELATED, Q, filler

RECIPE = """
epochs = 12
batch_lists = 4
recall = 0.9
sources = [
    { name = "a.jsonl", lists = 12, domain = "a", lends_text = true },
    { name = "b.jsonl", lists = 12, domain = "b" },
    { name = "papers.jsonl", kind = "summaries", lists = 2 },
    { name = "small_talk", kind = "generated", lists = 2, margin = 1.0, trains = "both" },
]
"""


def write_lists(folder):
    rng = Random(0)
    for name in "ab":
        rows = [
            {
                "query": " ".join(own.split()[1:4]),
                "docs": [
                    {"text": text, "relevant": text == own}
                    for text in {own: 1, **dict.fromkeys(rng.sample(UNRELATED, 3))}
                ],
            }
            for own in UNRELATED
        ]
        (folder / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    papers = [json.dumps({"documents": [text], "summary": text[:20]}) for text in UNRELATED]
    (folder / "papers.jsonl").write_text("\n".join(papers))
    (folder / "recipe.toml").write_text(RECIPE)
    return folder


def train(model, data, out, command="step", *flags):
    paths = {"model": model, "data": data, "recipe": data / "recipe.toml", "states": data / "states", "out": data / out}
    return main([command, "--device", "cpu", *flags, *(f"--{name}={path}" for name, path in paths.items())])


def marked_file(folder, span):
    text = f"{filler(40)} {HIT} {MISS}"
    docs = [{"text": text, "relevant": True, "evidence": [span or [text.index(HIT), text.index(HIT) + len(HIT)]]}]
    (folder / "marked.jsonl").write_text("\n".join([json.dumps({"query": Q, "docs": docs})] * 40))
    return folder / "marked.jsonl", text
