"""The H-QFS paper's measures of a ranker and of a generator's plain output. ROUGE and the echo are in percent."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

import numpy as np
from rouge_score.rouge_scorer import RougeScorer
from scipy import stats

from rag_filters.summarizing.hqfs.generator import Generator
from rag_filters.summarizing.hqfs.inputs import GeneratorSettings, generator_input, length_bin
from rag_filters.summarizing.hqfs.ranker import Ranking
from rag_filters.text.words import words
from rag_filters_training.common.reports import Estimate, estimate
from rag_filters_training.common.tasks import Task
from rag_filters_training.common.workers import Track
from rag_filters_training.hqfs.data import rouge_targets

Table = dict[str, dict[str, Estimate]]

_CORRELATIONS = {"Pearson": stats.pearsonr, "Spearman": stats.spearmanr, "Kendall": stats.kendalltau}
_ROUGE = RougeScorer(["rouge1", "rouge2", "rougeL"], use_stemmer=True)
# Far above the last length token, so that the limit does not do that token's work.
_MOST_TOKENS = 400


class Ranked(NamedTuple):
    """A task, and what the ranker made of it."""

    task: Task
    ranking: Ranking


def correlations(ranked: Sequence[Ranked]) -> Table:
    """Of scores with the ROUGE targets, within each task, over the sentences that the ranker's model read."""
    pairs = []
    for task, ranking in ranked:
        targets = dict(zip(task.sentences, rouge_targets(task), strict=True))
        pair = ranking.scores, [targets[one] for one in ranking.sentences]
        pairs += [pair] if all(map(np.ptp, pair)) else []
    if not pairs:
        return {}
    return {"Mean over tasks": {name: estimate([of(*pair)[0] for pair in pairs]) for name, of in _CORRELATIONS.items()}}


def by_k(ranked: Sequence[Ranked], generator: Generator | None, sizes: Sequence[int], track: Track) -> Table:
    """The recall of the best k sentences, and what is written from them at the reference's length."""
    table = {}
    for k in sizes:
        best = [sorted(one.ranking.sentences[:k], key=lambda own: own.citation) for one in ranked]
        chosen = [" ".join(own.text for own in some) for some in best]
        row = {"Selection's ROUGE-2 recall": _rouge(ranked, chosen, "rouge2", "recall")}
        if generator:
            settings, encode = replace(generator.settings, layout="R-top", top_k=k), generator.tokenizer.encode
            some = track(ranked, f"Writing from {k} sentences")
            texts = [_written(one, generator, settings, len(encode(one.task.summaries[0]))) for one in some]
            row |= {f"ROUGE-{name[-1]}": _rouge(ranked, texts, name, "fmeasure") for name in _ROUGE.rouge_types}
            row["Echo"] = estimate([100 * echo(one.task.query.text, t) for one, t in zip(ranked, texts, strict=True)])
        table[str(k)] = row
    return table


def by_length(ranked: Sequence[Ranked], generator: Generator, lengths: Sequence[int], track: Track) -> Table:
    """How many tokens are written under each length token, with nothing else to hold them to it."""
    table = {}
    for length in lengths:
        texts = (_written(one, generator, generator.settings, length) for one in track(ranked, f"Writing {length}"))
        sizes = [len(generator.tokenizer.encode(text)) for text in texts]
        within = [100 * (abs(length_bin(size) - length_bin(length)) <= 1) for size in sizes]
        table[str(length)] = {"Tokens written": estimate(sizes), "Within one bin": estimate(within)}
    return table


def echo(query: str, summary: str) -> float:
    """The share of a summary's word pairs that are its query's.

    >>> echo("When is the kiln fired?", "The kiln is hot today")
    0.25
    """
    asked, pairs = (list(pairwise(words(text.casefold()))) for text in (query, summary))
    return fmean(pair in asked for pair in pairs) if pairs else 0.0


def _written(one: Ranked, generator: Generator, settings: GeneratorSettings, length: int) -> str:
    guidance, sentences = one.task.query.guidance(settings.masked), one.task.sentences
    prompt = generator_input(guidance, length, sentences, one.ranking.sentences, generator.tokenizer, settings)
    return " ".join(draft.text for draft in generator.sentences(prompt.ids, length, _MOST_TOKENS))


def _rouge(ranked: Sequence[Ranked], texts: Sequence[str], name: str, part: str) -> Estimate:
    """Against each reference, and then averaged."""
    pairs = zip(ranked, texts, strict=True)
    scores = ([_ROUGE.score(summary, text)[name] for summary in one.task.summaries] for one, text in pairs)
    return estimate([100 * fmean(getattr(score, part) for score in row) for row in scores])
