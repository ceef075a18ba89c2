"""Small lists and a recipe for the commands that train a query-focused filter."""

import json
from random import Random

from rag_filters_training.cli import main
from samples import HIT, MISS, UNRELATED, Q, filler

RECIPE = """
kind = "filter"
passes = 4
batch_size = 4
warm_up_steps = 2
frozen_layers = 1
rank = 2
recall = 0.9
sources = [
    { name = "a.jsonl", lists = 12, lends_text = true, withheld = true },
    { name = "papers.jsonl", kind = "summaries", lists = 2, documents = 3 },
    { name = "small_talk", kind = "generated", lists = 2, margin = 1.0 },
]
validation = { b = [{ name = "b.jsonl", lists = 12 }] }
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
    return folder


def build(model, data, out, *flags, recipe=RECIPE):
    (data / "recipe.toml").write_text(f"model = {json.dumps(str(model))}\n{recipe}")
    paths = {"data": data, "cache": data / "cache", "out": data / out}
    options = (f"--{name}={path}" for name, path in paths.items())
    return main(["build", str(data / "recipe.toml"), "--device=cpu", *flags, *options])


def marked_file(folder, span):
    text = f"{filler(40)} {HIT} {MISS}"
    docs = [{"text": text, "relevant": True, "evidence": [span or [text.index(HIT), text.index(HIT) + len(HIT)]]}]
    (folder / "marked.jsonl").write_text("\n".join([json.dumps({"query": Q, "docs": docs, "answers": [HIT]})] * 40))
    return folder / "marked.jsonl", text
