"""Evaluating a filter on held-out lists: its scores, the thresholds fitted to them, and its figures."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress, product
from operator import and_
from pathlib import Path
from statistics import fmean

from rag_filters.data.examples import Example
from rag_filters.evaluation.report import Figures, ScoredSet, figures
from rag_filters.filtering.calibration import DEFAULT_RULE, Calibration, Rule, ScoredList
from rag_filters.filtering.filter import CrossAttentionFilter
from rag_filters.filtering.pruning import cuts, joined
from rag_filters.filtering.runtime import FilterRuntime
from rag_filters.filtering.scoring import FocusedSettings, focused_scores
from rag_filters.filtering.stored import StoredFilter, calibration_name
from rag_filters.passages import Passage
from rag_filters_training.common.cache import remembered, short_digest, weights_identity
from rag_filters_training.common.tasks import holds_all
from rag_filters_training.common.workers import Track, each, silently
from rag_filters_training.filter.marked import MarkedExample

_WEIGHTS = (0.0, 0.25, 0.5)
_BOUNDS = ((-2.0, 3.0), (-4.0, 3.0), (-2.0, 6.0), (-4.0, 6.0))
_PRUNING_BARS = (0.005, 0.007, 0.01, 0.014, 0.02, 0.028, 0.04, 0.056, 0.08, 0.11, 0.16)


@dataclass(frozen=True)
class ListScores:
    """A list, its raw scores, its answerability, and, if it was asked for, what pruning leaves of each document."""

    example: Example
    raw: list[float]
    answerability: float | None = None
    pruned: Sequence[str] = ()

    def scored(self, settings: FocusedSettings, relative: bool = True) -> ScoredList:
        """The list in the form that a calibration takes."""
        scores = focused_scores(self.raw, settings, relative)
        return ScoredList(scores, self.example.relevant, self.answerability, max(self.raw))


def read_lists(
    stored: StoredFilter,
    runtime: FilterRuntime,
    examples: Sequence[Example],
    cache: Path,
    track: Track = silently,
    prune: bool = False,
) -> list[ListScores]:
    """Score each list, cached in `cache`. A document that is empty or unreadable has the raw score -100."""
    loaded = CrossAttentionFilter(stored, runtime)
    identity = weights_identity(stored, "query"), short_digest(stored.head, stored.query)

    def read(example: Example) -> ListScores:
        def compute() -> tuple[list[float], float | None, list[str]]:
            result = loaded.filter(example.query, example.passages, threshold=0, prune=prune, order="input")
            return result.raw_scores, result.answerability, [passage.text for passage in result.kept if prune]

        plain = Example(example.query, example.passages, example.relevant)
        return ListScores(example, *remembered(cache, (identity, runtime.dtype, prune, plain), compute))

    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return each(read, examples, runtime.device, track, "Reading")


def calibrations(
    rows: Sequence[ListScores], settings: FocusedSettings, recall: float, rule: Rule
) -> dict[str, Calibration]:
    """The list-relative and the absolute calibration, by their stored names. Only the first has the rule."""
    return {
        calibration_name("query", relative): Calibration.from_lists(
            [row.scored(settings, relative) for row in rows], recall, rule if relative else Rule()
        )
        for relative in (True, False)
    }


def figures_at(rows: Sequence[ListScores], settings: FocusedSettings, fitted: Mapping[str, Calibration]) -> Figures:
    """The list-relative figures of some rows, at the default threshold of the `fitted` calibrations."""
    bar, lists = fitted[calibration_name("query", relative=True)].bar(), [row.scored(settings) for row in rows]
    scored = ScoredSet([list(item.scores) for item in lists], [row.raw for row in rows], list(map(bar.kept, lists)))
    return figures([row.example for row in rows], scored)


def fit_rule(domains: Mapping[str, Sequence[ListScores]], settings: FocusedSettings, recall: float) -> Rule:
    """The rule that drops the most irrelevant documents, averaged over domains, when calibrated on all of them."""
    rows = [row for group in domains.values() for row in group]

    def dropped(rule: Rule) -> float:
        fitted = calibrations(rows, settings, recall, rule)
        return fmean(figures_at(group, settings, fitted)["irrelevant_dropped"] or 0 for group in domains.values())

    return max((replace(DEFAULT_RULE, weight=w, bounds=b) for w, b in product(_WEIGHTS, _BOUNDS)), key=dropped)


def fit_pruning_bar(
    stored: StoredFilter, runtime: FilterRuntime, rows: Sequence[ListScores], needed_kept: float, track: Track
) -> float | None:
    """The highest pruning threshold that spares `needed_kept` of the filter's kept answers. None if there are none."""
    loaded, settings = CrossAttentionFilter(stored, runtime), stored.query or FocusedSettings([])
    verdicts, cases = stored.calibrations["relative"].bar().kept, []
    for row in rows:
        scored, needed = row.scored(settings), row.example.answers if isinstance(row.example, MarkedExample) else ()
        useful = list(map(and_, verdicts(scored), scored.relevant))
        passages = list(compress(row.example.passages, useful))
        if needed and holds_all(" ".join(passage.text for passage in passages), needed):
            cases.append((row.example.query, passages, list(compress(scored.scores, useful)), needed))

    def kept_at_each_bar(case: tuple[str, list[Passage], list[float], Sequence[str]]) -> list[bool]:
        query, passages, scores, needed = case
        documents = list(zip(passages, loaded.find_evidence(query, passages).read, scores, strict=True))

        def pruned(bar: float) -> str:
            parts = ((p.text, cuts(p.text, doc.attention, score, bar=bar)[-1].spans) for p, doc, score in documents)
            return " ".join(joined(text, spans) if spans else text for text, spans in parts)

        return [holds_all(pruned(bar), needed) for bar in _PRUNING_BARS]

    if not cases:
        return None
    shares = map(fmean, zip(*each(kept_at_each_bar, cases, runtime.device, track, "Pruning"), strict=True))
    return max(compress(_PRUNING_BARS, (share >= needed_kept for share in shares)), default=_PRUNING_BARS[0])
