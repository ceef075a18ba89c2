"""The public models that the benchmarks compare with, or judge by."""

from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import torch
from sentence_transformers import CrossEncoder
from transformers import (
    AutoModelForQuestionAnswering,
    AutoModelForSeq2SeqLM,
    AutoModelForSequenceClassification,
    AutoTokenizer,
)

from rag_filters.data.examples import Example
from rag_filters.evaluation.baselines import CROSS_ENCODER, titled_texts
from rag_filters.evaluation.bm25 import BM25
from rag_filters.models.devices import choose_device, fastest_float
from rag_filters_training.common.remembering import remembered

PEERS = [CROSS_ENCODER, "mixedbread-ai/mxbai-rerank-xsmall-v1"]
BART = "facebook/bart-large-cnn"
JUDGE = "facebook/bart-large-mnli"
READER = "distilbert/distilbert-base-cased-distilled-squad"
_LONGEST_ANSWER = 30


@cache
def cross_encoder(name: str = CROSS_ENCODER) -> CrossEncoder:
    """With sentence-transformers' defaults, in float32."""
    return CrossEncoder(name, activation_fn=torch.nn.Identity(), model_kwargs={"dtype": torch.float32})


def logits(name: str, example: Example, folder: Path) -> list[float]:
    """A cross-encoder's logit for each document with its title, kept in a folder."""
    pairs = [(example.query, text) for text in titled_texts(example)]
    return remembered(folder, (name, pairs), lambda: cross_encoder(name).predict(pairs, batch_size=2).tolist())


def cross_encoder_scores(query: str, texts: Sequence[str]) -> list[float]:
    """One logit for each text."""
    return cross_encoder().predict([(query, text) for text in texts]).tolist()


def bm25_scores(query: str, texts: Sequence[str]) -> list[float]:
    """With word counts from these texts."""
    index = BM25(texts)
    return [index.score(query, text) for text in texts]


def best_within(scores: Sequence[float], cost: Callable[[int], int], budget: int) -> list[int]:
    """The places of the best items, in source order, until the budget is spent. The last one may overrun it."""
    chosen = []
    for place in sorted(range(len(scores)), key=lambda i: -scores[i]):
        if budget <= 0:
            break
        chosen.append(place)
        budget -= cost(place)
    return sorted(chosen)


@cache
def _load(kind: Any, name: str) -> tuple[Any, Any]:
    """In bfloat16 where the hardware has it, as our own models are."""
    device = choose_device(None)
    model = kind.from_pretrained(name, dtype=fastest_float(device))
    return model.to(device).eval(), AutoTokenizer.from_pretrained(name)


@torch.inference_mode()
def bart_summary(text: str) -> str:
    """With the model's own generation settings."""
    model, tokenizer = _load(AutoModelForSeq2SeqLM, BART)
    inputs = tokenizer(text, truncation=True, max_length=1024, return_tensors="pt").to(model.device)
    return tokenizer.decode(model.generate(**inputs)[0], skip_special_tokens=True)


@torch.inference_mode()
def entails(premise: str, claim: str) -> bool:
    """Whether entailment is the likeliest of the judge's three labels."""
    model, tokenizer = _load(AutoModelForSequenceClassification, JUDGE)
    inputs = tokenizer(premise, claim, truncation="only_first", max_length=1024, return_tensors="pt")
    return model(**inputs.to(model.device)).logits.argmax().item() == model.config.label2id["entailment"]


@torch.inference_mode()
def read_answer(question: str, context: str) -> tuple[str, int]:
    """The reader's best span over all windows of the context, and the context's length in its tokens."""
    if not context:
        return "", 0
    model, tokenizer = _load(AutoModelForQuestionAnswering, READER)
    options = {"truncation": "only_second", "max_length": 512, "stride": 64, "return_overflowing_tokens": True}
    best = (-torch.inf, "")
    for window in tokenizer(question, context, **options).encodings:
        output = model(torch.tensor([window.ids], device=model.device))
        outside = torch.tensor([part != 1 for part in window.sequence_ids])
        starts, ends = (logits[0].float().cpu().masked_fill(outside, -torch.inf) for logits in output[:2])
        allowed = torch.ones(len(starts), len(starts)).triu().tril(_LONGEST_ANSWER).bool()
        scores = (starts[:, None] + ends).masked_fill(~allowed, -torch.inf)
        start, end = divmod(int(scores.argmax()), len(starts))
        best = max(best, (scores.max().item(), context[window.offsets[start][0] : window.offsets[end][1]]))
    return best[1], len(tokenizer(context, add_special_tokens=False, verbose=False).input_ids)
