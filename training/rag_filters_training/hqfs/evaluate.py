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
# Far above the longest length bin, so that the length token decides the length and this limit does not.
_MAX_TOKENS = 400


class Ranked(NamedTuple):
    """A task, and the ranking of its sentences."""

    task: Task
    ranking: Ranking


def correlations(ranked: Sequence[Ranked]) -> Table:
    """Correlate scores with ROUGE targets within each task, over the sentences that the ranker's model read."""
    pairs = []
    for task, ranking in ranked:
        targets = dict(zip(task.sentences, rouge_targets(task), strict=True))
        pair = ranking.scores, [targets[sentence] for sentence in ranking.sentences]
        pairs += [pair] if all(map(np.ptp, pair)) else []
    if not pairs:
        return {}
    return {"Mean over tasks": {name: estimate([fn(*pair)[0] for pair in pairs]) for name, fn in _CORRELATIONS.items()}}


def by_k(ranked: Sequence[Ranked], generator: Generator | None, sizes: Sequence[int], track: Track) -> Table:
    """The recall of the best k sentences, and scores of the summaries written from them at the reference's length."""
    table = {}
    for k in sizes:
        best = [sorted(item.ranking.sentences[:k], key=lambda sentence: sentence.citation) for item in ranked]
        selections = [" ".join(sentence.text for sentence in sentences) for sentences in best]
        row = {"Selection's ROUGE-2 recall": _rouge(ranked, selections, "rouge2", "recall")}
        if generator:
            settings, encode = replace(generator.settings, layout="R-top", top_k=k), generator.tokenizer.encode
            tracked = track(ranked, f"Writing from {k} sentences")
            texts = [_generate(item, generator, settings, len(encode(item.task.summaries[0]))) for item in tracked]
            row |= {f"ROUGE-{name[-1]}": _rouge(ranked, texts, name, "fmeasure") for name in _ROUGE.rouge_types}
            row["Echo"] = estimate([100 * echo(r.task.query.text, t) for r, t in zip(ranked, texts, strict=True)])
        table[str(k)] = row
    return table


def by_length(ranked: Sequence[Ranked], generator: Generator, lengths: Sequence[int], track: Track) -> Table:
    """How many tokens are written under each length token, when nothing else enforces the length."""
    table = {}
    for length in lengths:
        texts = (_generate(item, generator, generator.settings, length) for item in track(ranked, f"Writing {length}"))
        sizes = [len(generator.tokenizer.encode(text)) for text in texts]
        within = [100 * (abs(length_bin(size) - length_bin(length)) <= 1) for size in sizes]
        table[str(length)] = {"Tokens written": estimate(sizes), "Within one bin": estimate(within)}
    return table


def echo(query: str, summary: str) -> float:
    """The share of a summary's word pairs that also occur in its query.

    >>> echo("When is the kiln fired?", "The kiln is hot today")
    0.25
    """
    query_pairs, pairs = (list(pairwise(words(text.casefold()))) for text in (query, summary))
    return fmean(pair in query_pairs for pair in pairs) if pairs else 0.0


def _generate(ranked: Ranked, generator: Generator, settings: GeneratorSettings, length: int) -> str:
    guidance, sentences = ranked.task.query.guidance(settings.masked), ranked.task.sentences
    prompt = generator_input(guidance, length, sentences, ranked.ranking.sentences, generator.tokenizer, settings)
    return " ".join(draft.text for draft in generator.sentences(prompt.ids, length, _MAX_TOKENS))


def _rouge(ranked: Sequence[Ranked], texts: Sequence[str], name: str, part: str) -> Estimate:
    """Score each text against each of its references, and average the scores."""
    pairs = zip(ranked, texts, strict=True)
    scores = ([_ROUGE.score(summary, text)[name] for summary in item.task.summaries] for item, text in pairs)
    return estimate([100 * fmean(getattr(score, part) for score in row) for row in scores])
