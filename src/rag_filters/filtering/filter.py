"""The filter that users call."""

import os
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from inspect import signature
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast

from rag_filters.checks import check_choice
from rag_filters.data.examples import Example
from rag_filters.filtering.calibration import (
    UNCALIBRATED_THRESHOLD,
    Calibration,
    CalibrationReport,
    ScoredList,
    Thresholds,
    check_enough,
)
from rag_filters.filtering.job import FilterJob
from rag_filters.filtering.results import Evidence, FilterResult, Findings
from rag_filters.filtering.scoring import PRUNING_BAR, Progress, QueryFreeSettings, Reading, answerability
from rag_filters.filtering.selection import Selection
from rag_filters.filtering.stored import Method, StoredFilter, calibration_name
from rag_filters.models.hub import Hub
from rag_filters.passages import Passage, Texts, as_passages, check_size
from rag_filters.text.cleaning import clean
from rag_filters.text.readability import language_identifier

if TYPE_CHECKING:
    import torch

    from rag_filters.filtering.query_scorer import QueryScorer
    from rag_filters.filtering.runtime import FilterRuntime
    from rag_filters.models.tokenizer import Tokenizer

F = TypeVar("F", bound=Callable[..., Any])

_UNCALIBRATED_WARNING = (
    "This model has no calibration for query-free CODE, which ignores the query. A stock summarizer's attention "
    "separates documents poorly, and the cut-off is a guess (half of the list's median r). Use 'base' or 'small', or "
    "make a model with `rag-filters-train summarizer` and `tune`."
)
_GUESSED_WARNING = (
    "This model has no calibration, so its cut-off is a guess: it keeps scores of {:g} or more. Rerankers differ in "
    "scale, so set one on your own queries with calibrate() or `rag-filters calibrate`, or pass threshold=."
)


def _with_selection_signature(method: F) -> F:
    """Let `help` and `inspect` see the keywords that a method's `**options` stand for."""
    original = signature(method)
    options = [option.replace(kind=option.KEYWORD_ONLY) for option in signature(Selection).parameters.values()]
    vars(method)["__signature__"] = original.replace(parameters=[*list(original.parameters.values())[:-1], *options])
    return method


class CrossAttentionFilter:
    """Scores retrieved documents by a summarizer's cross-attention, and drops the irrelevant ones.

    Make one with `from_pretrained`. It never changes, and threads may share it.
    """

    def __init__(self, stored: StoredFilter, runtime: "FilterRuntime", report: CalibrationReport | None = None) -> None:
        """Join stored settings with their scorers. Use `from_pretrained` instead."""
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
        trust_remote_code: bool = False,
        revision: str | None = None,
        token: str | bool | None = None,
    ) -> "CrossAttentionFilter":
        """Load a filter, downloading its base model the first time. No forward pass is run.

        Args:
            model: "base", "small", "large", "multilingual", a folder, or the hub id of a saved filter, of any
                cross-encoder, or of any BART or T5.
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
            trust_remote_code: Run the Python that comes with a cross-encoder. A saved folder never implies it.
            revision: For a hub id, its branch, tag or commit.
            token: For a private or gated model. By default, $HF_TOKEN or the one from `hf auth login`.
        """
        arguments = {"alpha": alpha, "beta": beta, "delta": delta, "layer": layer, "ngram": ngram}
        overrides: dict[str, Any] = {name: value for name, value in arguments.items() if value is not None}
        QueryFreeSettings(**overrides)
        check_choice("method", method, "query", "summary", None)
        check_choice("cuda_graphs", cuda_graphs, True, False)
        check_choice("trust_remote_code", trust_remote_code, True, False)
        stored = StoredFilter.open(model, hub := Hub(cache_dir, local_files_only, token=token), revision)
        if stored.cross_encoder and overrides:
            raise ValueError(f"{next(iter(overrides))} is a query-free setting, which a cross-encoder does not have.")
        stored = _override(replace(stored, method=method or stored.method), overrides)

        # Unpack the language identifier while torch is imported: unpacking releases the GIL, and importing does not.
        with ThreadPoolExecutor(1) as background:
            if not stored.cross_encoder:
                background.submit(language_identifier)
            from rag_filters.filtering.runtime import FilterRuntime

        loaded = cls(stored, FilterRuntime(stored, device, dtype, cuda_graphs, hub if trust_remote_code else None))
        loaded._runtime.scorer(stored.method)
        if stored.method == "summary" and loaded._uncalibrated:
            warnings.warn(_UNCALIBRATED_WARNING, stacklevel=2)
        if stored.cross_encoder and not stored.calibrations:
            warnings.warn(_GUESSED_WARNING.format(stored.cross_encoder.guessed_threshold), stacklevel=2)
        return loaded

    @property
    def method(self) -> Method:
        """The scorer that runs when there is a query."""
        return self._stored.method

    @property
    def report(self) -> CalibrationReport | None:
        """On a filter that `calibrate` returned, what its threshold does to the examples."""
        return self._report

    @_with_selection_signature
    def filter(
        self, query: str | None, texts: Texts, *, pinned: Iterable[int] = (), tokenizer: object = None, **options: Any
    ) -> FilterResult:
        """Score a list of documents and choose which to keep.

        Args:
            query: What the documents were retrieved for. None finds the odd ones out with no query.
            texts: Strings or Passages: at most 10,000, and 50 MB of text.
            pinned: The indices of documents that are never dropped or pruned.
            tokenizer: Counts for `max_tokens`, in place of the model's own: an object with `encode`, or a function
                from a text to its tokens or their number.
            options: The fields of `Selection`.
        """
        return self._filter([(query, texts)], Selection(**options), pinned, tokenizer)[0]

    def filter_many(
        self,
        requests: Iterable[tuple[str | None, Texts]],
        *,
        pinned: Iterable[int] = (),
        tokenizer: object = None,
        **options: Any,
    ) -> list[FilterResult]:
        """Filter several (query, texts) pairs in shared batches, with the options and size limits of one `filter`."""
        return self._filter(requests, Selection(**options), pinned, tokenizer)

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
        lists: dict[bool, list[ScoredList]] = {True: [], False: []}
        unread_queries = unread_documents = 0
        for example in parsed:
            job = FilterJob(
                example.query if self.method == "query" else "", example.passages, scorer, Selection(), Thresholds(0.0)
            )
            for note in scorer.notes(job.request):
                warnings.warn(note, stacklevel=2)
            (readings,) = scorer.read([job.request])
            chance = answerability(reading.answer for reading in readings)
            for relative, rows in lists.items():
                scored = [passage for passage in job.scored(readings, relative) if passage.scored]
                labels = [example.relevant[passage.index] for passage in scored]
                rows.append(ScoredList([passage.score for passage in scored], labels, chance, job.best(readings)))
            unread_queries += not job.query_is_readable
            unread_documents += job.query_is_readable * (len(example.passages) - len(scored))
            if on_progress:
                on_progress()
        for count, what in ((unread_queries, "queries"), (unread_documents, "documents")):
            if count:
                warnings.warn(f"The model cannot read {count} of the {what}, so they were left out.", stacklevel=2)
        names = {relative: calibration_name(self.method, relative) for relative in lists}
        new = {name: Calibration.from_lists(lists[key], recall, self._stored.rule(name)) for key, name in names.items()}
        stored = replace(self._stored, calibrations={**self._stored.calibrations, **new})
        return type(self)(stored, self._runtime, CalibrationReport.of(lists[True], new[names[True]]))

    def save_pretrained(self, folder: str | os.PathLike[str]) -> None:
        """Write a folder that `from_pretrained` opens. A base model from the hub is named there, not copied."""
        self._stored.save(Path(folder).expanduser())

    def find_evidence(self, query: str, passages: list[Passage], on_progress: Progress | None = None) -> Findings:
        """The summarizer's only entry point, which is not part of the public API. It reuses cached readings."""
        scorer, selection = cast("QueryScorer", self._runtime.scorer("query")), Selection(on_unscored="drop")
        job = FilterJob(query, passages, scorer, selection, self._thresholds("query", selection))
        result = job.finish(scorer.read_cached(job.request, on_progress))
        evidence = list(map(Evidence, range(len(passages)), result.raw_scores, result._attention))
        return Findings(evidence, [evidence[passage.index] for passage in result.kept], result.answerability, job.notes)

    @property
    def tokenizer(self) -> "Tokenizer":
        """The model's tokenizer. Not part of the public API."""
        return self._runtime.scorer(self.method).tokenizer

    def prepare(
        self,
        query: str | None,
        passages: list[Passage],
        selection: Selection,
        pinned: Iterable[int] = (),
        tokenizer: object = None,
    ) -> FilterJob:
        """Check one list and load its scorer. The server's only entry point, which is not part of the public API."""
        check_size([(query, passages)])
        method = self._method_for(query, passages)
        thresholds = self._thresholds(method, selection)
        # An empty list is no reason to load the other scorer.
        scorer = self._runtime.scorer(method if passages else self.method)
        pruning_bar = self._stored.query.pruning_bar if method == "query" and self._stored.query else PRUNING_BAR
        job = FilterJob(
            (method == "query" and query) or "", passages, scorer, selection, thresholds, pinned, tokenizer, pruning_bar
        )
        if passages and method != self.method and self._uncalibrated:
            job.notes.append(_UNCALIBRATED_WARNING)
        if selection.min_answerability and method == "summary":
            job.notes.append("With no query there is no answerability, so min_answerability has no effect.")
        if selection.recall and not thresholds.threshold:
            job.notes.append(f"To promise recall={selection.recall}, this calibration must keep every document.")
        return job

    def _filter(
        self,
        requests: Iterable[tuple[str | None, Texts]],
        selection: Selection,
        pinned: Iterable[int],
        tokenizer: object,
    ) -> list[FilterResult]:
        lists = [(query, as_passages(texts)) for query, texts in requests]
        check_size(lists)
        pinned = list(pinned) if isinstance(pinned, Iterator) else pinned
        jobs = [self.prepare(query, passages, selection, pinned, tokenizer) for query, passages in lists]
        for note in dict.fromkeys(note for job in jobs for note in job.notes):
            warnings.warn(note, stacklevel=3)
        readings: dict[FilterJob, list[Reading]] = {}
        for scorer in dict.fromkeys(job.scorer for job in jobs):
            scorer_jobs = [job for job in jobs if job.scorer is scorer]
            readings.update(zip(scorer_jobs, scorer.read([job.request for job in scorer_jobs]), strict=True))
        return [job.finish(readings[job]) for job in jobs]

    def _method_for(self, query: str | None, passages: Sequence[Passage]) -> Method:
        if query is None or self.method == "summary":
            return "summary"
        if passages and not clean(query):
            raise ValueError("The query is blank. Pass the user's question, or None to filter with no query.")
        return "query"

    def _thresholds(self, method: Method, selection: Selection) -> Thresholds:
        default = self._base_thresholds(method, selection)
        return default if selection.min_answerability is None else default._replace(floor=selection.min_answerability)

    def _base_thresholds(self, method: Method, selection: Selection) -> Thresholds:
        if selection.threshold is not None:
            return Thresholds(float(selection.threshold))
        if calibration := self._stored.calibrations.get(calibration_name(method, selection.relative)):
            return calibration.bar(selection.recall)
        if selection.recall is not None:
            raise ValueError(
                f"recall= needs a calibration, and this model has none for method={method!r}. "
                "Pass threshold=, or call calibrate() first."
            )
        return Thresholds(model.guessed_threshold if (model := self._stored.cross_encoder) else UNCALIBRATED_THRESHOLD)

    @property
    def _uncalibrated(self) -> bool:
        return not self._stored.query_free.tuned and "summary" not in self._stored.calibrations


def _override(stored: StoredFilter, overrides: Mapping[str, Any]) -> StoredFilter:
    """Change query-free settings. The stored delta and calibration hold only for the settings they came from."""
    changed = [name for name, value in overrides.items() if value != getattr(stored.query_free, name)]
    if not changed:
        return stored
    tuned = "summary" in stored.calibrations or (stored.query_free.tuned and "delta" not in overrides)
    if tuned:
        warnings.warn(f"Overriding {' and '.join(changed)} sets this model's calibration aside.", stacklevel=3)
    calibrations = {name: value for name, value in stored.calibrations.items() if name != "summary"}
    settings = replace(replace(stored.query_free, delta=None, delta_share=None), **overrides)
    return replace(stored, query_free=settings, calibrations=calibrations)
