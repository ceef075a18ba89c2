"""The CODE paper's analyses of rare bigrams, and of its baseline's width."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from statistics import fmean

from torch import Tensor

from rag_filters.filtering.code import Seq2Seq
from rag_filters.filtering.settings import QueryFreeSettings
from rag_filters_training.code.classifiers import frozen
from rag_filters_training.code.readings import Reading
from rag_filters_training.code.recipe import NoiseRecipe
from rag_filters_training.code.tuning import detection_figures
from rag_filters_training.common.reports import Estimate, estimate
from rag_filters_training.common.workers import Track

Bigrams = Counter[tuple[int, int]]
Table = dict[str, dict[str, Estimate]]

_BANDS = {"under 5": 4, "5 to 128": 128, "over 128": float("inf")}
WIDTHS = ((4, 2, 1), (16, 4, 1), (24, 8, 1))
_MOST_BIGRAMS = 5000


def count_bigrams(texts: Iterable[Sequence[int]]) -> Bigrams:
    """How often each token follows each other."""
    return Counter(pair for ids in texts for pair in pairwise(ids))


def concentration(domains: Sequence[Bigrams]) -> Table:
    """The share of a bigram's occurrences that are in its commonest domain, by how often it is seen in all.

    >>> concentration([Counter({(1, 2): 1, (2, 3): 6}), Counter({(2, 3): 2})])["5 to 128"]["concentration"].value
    0.75
    """
    shares: dict[str, list[float]] = {band: [] for band in _BANDS}
    for bigram, total in sum(domains, Bigrams()).items():
        shares[_band(total)].append(max(domain[bigram] for domain in domains) / total)
    spread = {band: some[:: len(some) // _MOST_BIGRAMS + 1] for band, some in shares.items() if some}
    return {band: {"concentration": estimate(some)} for band, some in spread.items()}


def attention_by_rarity(readings: Sequence[Reading], counts: Bigrams, settings: QueryFreeSettings) -> Table:
    """A(x), the mean of attention to the power alpha, for input bigrams. Each is a multiple of its sample's mean."""
    means: dict[tuple[str, bool], list[float]] = defaultdict(list)
    for one in readings:
        drawn, sample = (one.attention[settings.layer] ** settings.alpha).mean(dim=0).tolist(), one.sample
        own: dict[tuple[str, bool], list[float]] = defaultdict(list)
        for at, (owner, following) in enumerate(pairwise(sample.owners)):
            if owner == following != -1:
                band = _band(counts[sample.ids[at], sample.ids[at + 1]])
                own[band, sample.relevant[owner]].append(fmean(drawn[at : at + 2]))
        for group, values in own.items():
            means[group].append(fmean(values) / fmean(value for some in own.values() for value in some))
    kinds = {"relevant": True, "distractor": False}
    rows = {band: {k: estimate(means[band, v]) for k, v in kinds.items() if means[band, v]} for band in _BANDS}
    return {band: row for band, row in rows.items() if row}


def by_width(
    summarizer: Seq2Seq, tuning: Sequence[Reading], test: Sequence[Reading], recipe: NoiseRecipe, track: Track
) -> Table:
    """The Frozen baseline with each of the paper's three MLPs, with one seed."""
    rows = {}
    for widths in WIDTHS:
        (classify,) = frozen(summarizer, tuning, replace(recipe, frozen_widths=widths, baseline_seeds=1), track)
        rows[", ".join(f"{width}N" for width in widths)] = with_intervals(classify(test), test)
    return rows


def with_intervals(scores: Tensor, readings: Sequence[Reading]) -> dict[str, Estimate]:
    """FPR at 95% TPR and AUROC, in percent, from one score for each document."""
    parts = scores.split([len(one.sample.relevant) for one in readings])
    samples = [
        list(zip(own.tolist(), one.sample.relevant, strict=True)) for own, one in zip(parts, readings, strict=True)
    ]

    def figure(name: str, some: Sequence[Sequence[tuple[float, bool]]]) -> float:
        return 100 * detection_figures(*zip(*(pair for sample in some for pair in sample), strict=True))[name]

    names: Mapping[str, str] = {"fpr": "FPR at 95% TPR", "auroc": "AUROC"}
    return {title: estimate(samples, partial(figure, name)) for name, title in names.items()}


def _band(count: int) -> str:
    return next(band for band, most in _BANDS.items() if count <= most)
