"""One request on its way from passages to an answer."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from rag_filters.cleaning import clean
from rag_filters.passages import OpaquePassage, Passage, check_size
from rag_filters.readability import is_readable
from rag_filters.summarizing.extracts import extract
from rag_filters.summarizing.facts import doubted, state_fact
from rag_filters.summarizing.queries import Query
from rag_filters.summarizing.results import Options, SummarySentence
from rag_filters.summarizing.sources import read_sentences
from rag_filters.summarizing.speech import with_tidy_speech
from rag_filters.summarizing.writing import write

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
        self._query, self._options, self._runtime = Query(clean(query or "")), options, runtime
        knows = runtime.ranker.vocabulary.knows
        unread = [
            index
            for index, passage in enumerate(passages)
            if isinstance(passage, OpaquePassage) or not is_readable(clean(passage.text), knows)
        ]
        self.notes = []
        if passages and not is_readable(self._query.text, knows):
            unread = list(range(len(passages)))
            self.notes.append("The summarizer cannot read the query: it reads English text only.")
        elif unread:
            what = f"{len(unread)} of the documents (the first is at index {unread[0]})"
            self.notes.append(f"The summarizer cannot read {what}: it reads English text only. They are left out.")
        self._passages = list(passages)
        for index in unread:
            self._passages[index] = replace(passages[index], text="")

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
