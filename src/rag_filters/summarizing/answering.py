"""One request on its way from passages to an answer."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from rag_filters.passages import Passage, check_size
from rag_filters.summarizing.answers.extracts import extract
from rag_filters.summarizing.answers.facts import doubted, state_fact
from rag_filters.summarizing.answers.speech import with_tidy_speech
from rag_filters.summarizing.answers.writing import write
from rag_filters.summarizing.hqfs.queries import Query
from rag_filters.summarizing.hqfs.sources import read_sentences
from rag_filters.summarizing.results import Options, SummarySentence
from rag_filters.text.readability import Legible

if TYPE_CHECKING:
    from rag_filters.summarizing.runtime import Runtime

# Below this confidence the generator is not asked for a second opinion on a fact.
_HOPELESS = -3.0


class Answering:
    """A request that has been checked. Iterating over it does the work, a sentence at a time.

    Attributes:
        notes: What the caller should be warned of.
    """

    def __init__(self, query: str | None, passages: Sequence[Passage], options: Options, runtime: "Runtime") -> None:
        """Set aside what the models cannot read."""
        check_size([(query, list(passages))])
        legible = Legible.of(query or "", passages, runtime.ranker.vocabulary.knows)
        self._query, self._options, self._runtime = Query(legible.query or ""), options, runtime
        self._passages = [replace(one, text=text or "") for one, text in zip(passages, legible.texts, strict=True)]
        problem = legible.problem("summarizer")
        self.notes = [problem + " They are left out." * (legible.query is not None)] if problem else []

    def __iter__(self) -> Iterator[SummarySentence]:
        """The answer's sentences, of which there are none if the sources do not answer."""
        query, options, ranker = self._query, self._options, self._runtime.ranker
        if not (sentences := read_sentences(self._passages)):
            return
        ranking = ranker.rank(query, sentences)
        length = query.length if options.length == "auto" else int(options.length)
        if ranking.confidence < _HOPELESS:
            return
        generator = self._runtime.generator() if options.mode == "abstractive" else None
        if generator and query.wants_fact(length) and generator.settings.fact_prompt:
            yield from with_tidy_speech(state_fact(query, ranking, sentences, generator), sentences)
            return
        if ranking.confidence < 0 or (generator and doubted(query, ranking, sentences, generator)):
            return
        if generator:
            written = write(query, ranking, sentences, generator, length, options.unsupported)
            yield from with_tidy_speech(written, sentences)
        else:
            yield from extract(query, ranking, sentences, length, ranker.vocabulary)
