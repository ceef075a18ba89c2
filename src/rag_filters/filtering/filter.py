"""The filter that users call."""

import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rag_filters.checks import check_choice
from rag_filters.cleaning import clean
from rag_filters.examples import Example
from rag_filters.filtering.calibration import OWN_CUT_OFF, Calibration, CalibrationReport, check_enough
from rag_filters.filtering.jobs import Job
from rag_filters.filtering.results import FilterResult, OnUnscored, Order, Selection
from rag_filters.filtering.scoring import PreparedList, Reading
from rag_filters.filtering.settings import SummarySettings
from rag_filters.filtering.stored import Method, StoredFilter, calibration_name
from rag_filters.models.hub import Hub
from rag_filters.passages import Passage, Texts, as_passages, check_size

if TYPE_CHECKING:
    import torch

    from rag_filters.filtering.runtime import Runtime
    from rag_filters.models.vocabulary import Vocabulary

_UNCALIBRATED = (
    "This model has no calibration for query-free CODE, which ignores the query. A stock summarizer's attention "
    "separates documents poorly, and the cut-off is a guess (half of the list's median r). Use 'base' or 'small', or "
    "make a model with `rag-filters-train summarizer` and `tune`."
)


class CrossAttentionFilter:
    """Scores retrieved documents by a summarizer's cross-attention, and drops the irrelevant ones.

    Make one with `from_pretrained`. It never changes, and threads may share it.
    """

    def __init__(self, stored: StoredFilter, runtime: "Runtime", report: CalibrationReport | None = None) -> None:
        """Join stored settings with their scorers. Not part of the public API."""
        self._stored = stored
        self._runtime = runtime
        self._report = report

    @classmethod
    def from_pretrained(
        cls,
        model: str | os.PathLike[str] = "base",
        *,
        method: Method | None = None,
        alpha: float | None = None,
        beta: float | None = None,
        delta: float | None = None,
        layer: int | None = None,
        ngram: int | None = None,
        device: "str | torch.device | None" = None,
        dtype: "str | torch.dtype | None" = None,
        cuda_graphs: bool = False,
        cache_dir: str | os.PathLike[str] | None = None,
        local_files_only: bool = False,
    ) -> "CrossAttentionFilter":
        """Load a filter, downloading its base model the first time. No forward pass is run.

        Args:
            model: "base", "small", "large", a folder, or the hub id of a saved filter or of any BART or T5.
            method: "query" for query-focused CODE, "summary" for the paper's query-free CODE, which ignores
                the query. By default, what the model was saved with.
            alpha: Query-free: the power of each attention weight.
            beta: Query-free: how much more a rare summary token counts.
            delta: Query-free: a document whose r is at or below it is dropped.
            layer: Query-free: the cross-attention layer to read, as a Python index.
            ngram: Query-free: 1 for unigram p(y), 2 for bigram.
            device: By default CUDA, then MPS, then the CPU.
            dtype: "float32", "bfloat16" or, on a CPU, "int8". By default the hardware decides.
            cuda_graphs: On CUDA, replay the query-focused encoder as graphs. Other devices ignore it.
            cache_dir: The Hugging Face cache to use.
            local_files_only: Never use the network.
        """
        given = {"alpha": alpha, "beta": beta, "delta": delta, "layer": layer, "ngram": ngram}
        overrides: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
        SummarySettings(**overrides)
        check_choice("method", method, "query", "summary", None)
        check_choice("cuda_graphs", cuda_graphs, True, False)
        stored = StoredFilter.open(model, Hub(cache_dir, local_files_only))
        stored = _override(replace(stored, method=method or stored.method), overrides)

        from rag_filters.filtering.runtime import Runtime

        loaded = cls(stored, Runtime(stored, device, dtype, cuda_graphs))
        loaded._runtime.scorer(stored.method)
        if stored.method == "summary" and loaded._uncalibrated:
            warnings.warn(_UNCALIBRATED, stacklevel=2)
        return loaded

    @property
    def method(self) -> Method:
        """The scorer that runs when there is a query."""
        return self._stored.method

    @property
    def report(self) -> CalibrationReport | None:
        """On a filter that `calibrate` returned, what its threshold does to the examples."""
        return self._report

    def filter(
        self,
        query: str | None,
        texts: Texts,
        *,
        recall: float | None = None,
        threshold: float | None = None,
        top_n: int | None = None,
        min_keep: int = 0,
        relative: bool = True,
        order: Order = "score",
        on_unscored: OnUnscored = "keep",
        prune: bool = False,
    ) -> FilterResult:
        """Score a list of documents and choose which to keep.

        Args:
            query: What the documents were retrieved for. None finds the odd ones out with no query.
            texts: Strings or Passages: at most 10,000, and 50 MB of text.
            recall: The share of relevant documents to keep. The calibration turns it into a threshold.
            threshold: Keep scores at or above this. With neither option, the model's own recall target applies.
            top_n: Keep at most this many, whatever they score.
            min_keep: Keep this many of the best, whatever they score.
            relative: Judge each document against the list's best. If False, a score depends on the query and
                that document alone. The query-free scorer always depends on the list.
            order: Whether `kept` and `dropped` are sorted by "score" or stay in "input" order.
            on_unscored: "keep" or "drop" what the model cannot read, with a warning, or "raise" a ValueError.
            prune: Cut each kept document down to its relevant sentences.
        """
        selection = Selection(recall, threshold, top_n, min_keep, relative, order, on_unscored, prune)
        return self._filter([(query, texts)], selection)[0]

    def filter_many(self, requests: Iterable[tuple[str | None, Texts]], **options: Any) -> list[FilterResult]:
        """Filter several (query, texts) pairs in shared batches, with the options and size limits of one `filter`."""
        return self._filter(requests, Selection(**options))

    def calibrate(
        self,
        examples: Iterable[Mapping[str, Any] | Example],
        recall: float = 0.95,
        *,
        on_progress: Callable[[], object] | None = None,
    ) -> "CrossAttentionFilter":
        """Make a filter whose threshold keeps, on average, `recall` of the relevant documents of such queries.

        Args:
            examples: `{"query": str, "docs": [{"text": str, "title": str (optional), "relevant": bool}]}`, with
                lists as the retriever returns them. A recall of 0.95 needs 19 with a relevant document.
            recall: The new filter's default target.
            on_progress: Called after each example is scored.
        """
        Selection(recall=recall)
        parsed = [Example.parse(row, f"Example {number}") for number, row in enumerate(examples, 1)]
        check_enough(sum(any(example.relevant) for example in parsed), recall)
        scorer = self._runtime.scorer(self.method)
        lists: dict[bool, list[tuple[list[float], list[bool]]]] = {True: [], False: []}
        unscored = 0
        for example in parsed:
            prepared = PreparedList(example.query if self.method == "query" else "", example.passages, scorer)
            for note in scorer.notes(prepared.request):
                warnings.warn(note, stacklevel=2)
            (readings,) = scorer.read([prepared.request])
            unscored += len(prepared.unscored)
            for relative, found in lists.items():
                scored = [passage for passage in prepared.finish(readings, relative) if passage.scored]
                found.append(([p.score for p in scored], [example.relevant[p.index] for p in scored]))
            if on_progress:
                on_progress()
        if unscored:
            warnings.warn(f"The model cannot read {unscored} of the documents, so they were left out.", stacklevel=2)
        new = {calibration_name(self.method, key): Calibration.from_lists(lists[key], recall) for key in lists}
        report = CalibrationReport.of(lists[True], recall)
        return type(self)(
            replace(self._stored, calibrations={**self._stored.calibrations, **new}), self._runtime, report
        )

    def save_pretrained(self, folder: str | os.PathLike[str]) -> None:
        """Write a folder that `from_pretrained` opens. A base model from the hub is named there, not copied."""
        self._stored.save(Path(folder).expanduser())

    @property
    def vocabulary(self) -> "Vocabulary":
        """The model's tokenizer. Not part of the public API."""
        return self._runtime.scorer(self.method).vocabulary

    def prepare(self, query: str | None, passages: list[Passage], selection: Selection) -> Job:
        """Check one list and make it ready to score. Not part of the public API."""
        check_size([(query, passages)])
        method = self._method_for(query, passages)
        threshold = self._threshold(method, selection)
        # An empty list is no reason to load the other scorer.
        scorer = self._runtime.scorer(method if passages else self.method)
        job = Job((method == "query" and query) or "", passages, scorer, threshold, selection)
        if passages and method != self.method and self._uncalibrated:
            job.notes.append(_UNCALIBRATED)
        return job

    def _filter(self, requests: Iterable[tuple[str | None, Texts]], selection: Selection) -> list[FilterResult]:
        lists = [(query, as_passages(texts)) for query, texts in requests]
        check_size(lists)
        jobs = [self.prepare(query, passages, selection) for query, passages in lists]
        for note in dict.fromkeys(note for job in jobs for note in job.notes):
            warnings.warn(note, stacklevel=3)
        readings: dict[Job, list[Reading]] = {}
        for scorer in dict.fromkeys(job.scorer for job in jobs):
            own = [job for job in jobs if job.scorer is scorer]
            readings.update(zip(own, scorer.read([job.request for job in own]), strict=True))
        return [job.finish(readings[job]) for job in jobs]

    def _method_for(self, query: str | None, passages: Sequence[Passage]) -> Method:
        if query is None or self.method == "summary":
            return "summary"
        if passages and not clean(query):
            raise ValueError("The query is blank. Pass the user's question, or None to filter with no query.")
        return "query"

    def _threshold(self, method: Method, selection: Selection) -> float:
        if selection.threshold is not None:
            return float(selection.threshold)
        if calibration := self._stored.calibrations.get(calibration_name(method, selection.relative)):
            return calibration.threshold(selection.recall)
        if selection.recall is not None:
            raise ValueError(
                f"recall= needs a calibration, and this model has none for method={method!r}. "
                "Pass threshold=, or call calibrate() first."
            )
        return OWN_CUT_OFF

    @property
    def _uncalibrated(self) -> bool:
        return not self._stored.summary.tuned and "summary" not in self._stored.calibrations


def _override(stored: StoredFilter, overrides: Mapping[str, Any]) -> StoredFilter:
    """Change query-free settings. The stored delta and calibration hold only for the settings they came from."""
    changed = [name for name, value in overrides.items() if value != getattr(stored.summary, name)]
    if not changed:
        return stored
    tuned = "summary" in stored.calibrations or (stored.summary.tuned and "delta" not in overrides)
    if tuned:
        warnings.warn(f"Overriding {' and '.join(changed)} sets this model's calibration aside.", stacklevel=3)
    calibrations = {name: value for name, value in stored.calibrations.items() if name != "summary"}
    summary = replace(replace(stored.summary, delta=None, delta_share=None), **overrides)
    return replace(stored, summary=summary, calibrations=calibrations)
