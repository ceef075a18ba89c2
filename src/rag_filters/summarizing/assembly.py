"""Putting a summary together from written sentences and the quotations that replace those which fail."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from rag_filters.summarizing.extracts import quotes, repeats, with_antecedent
from rag_filters.summarizing.hqfs.inputs import Query
from rag_filters.summarizing.hqfs.sentences import Sentence
from rag_filters.summarizing.results import SummarySentence
from rag_filters.text.words import stems

# A list of up to this many words is quoted whole, since part of it could be mistaken for all of it.
_MAX_WHOLE_LIST_WORDS = 70

# Takes the sentences that the generator read, and returns a function that checks each sentence that it writes.
Judge = Callable[[Sequence[Sentence]], Callable[[str], SummarySentence]]


class SummaryPart(NamedTuple):
    """Some sentences for a summary, and the sources that they rest on.

    Attributes:
        quoted: Whether they are set out as a quotation.
        rejected: Whether they failed the check, and so are only reported.
    """

    sentences: list[SummarySentence]
    sources: list[Sentence]
    quoted: bool = False
    rejected: bool = False


class SummaryBuilder:
    """What a summary has said so far, and how its next part is set out."""

    def __init__(self, query: Query, sentences: Sequence[Sentence], judge: Judge) -> None:
        """Take the request, every sentence of the sources, and the function that checks a sentence."""
        self._query, self._sentences, self._judge = stems(query.text), sentences, judge
        self._parts: list[SummaryPart] = []
        self._said: list[list[str]] = []

    def has_said(self, words: Sequence[str]) -> bool:
        """Whether some stems nearly repeat the request or one sentence of the summary, or add no word to it."""
        return set(words).issubset(chain(*self._said)) or any(
            repeats(words, earlier) for earlier in (self._query, *self._said)
        )

    def lacks(self, topic: Sequence[str]) -> bool:
        """Whether there is a topic, and no word of it has been said."""
        return bool(topic) and all(map(set(topic).isdisjoint, self._said))

    def add(self, part: SummaryPart) -> list[SummarySentence]:
        """Add a part to the summary, and return its sentences."""
        self._parts.append(part)
        self._said += [stems(sentence.text) for sentence in part.sentences]
        return part.sentences

    def written(self, sentence: SummarySentence, sources: list[Sentence]) -> SummaryPart:
        """A part for a written sentence.

        After a quotation it may start a new paragraph, to show that it does not belong under the quoted heading.
        """
        if not (self._parts and self._parts[-1].quoted):
            return SummaryPart([sentence], sources)
        if self._in_current_section(sources) and not self._parts[-1].sources[-1].lead_in:
            return SummaryPart([sentence], sources, quoted=True)
        return SummaryPart([replace(sentence, gap="\n\n")], sources)

    def quotation(self, source: Sentence) -> SummaryPart | None:
        """Quote a source sentence with the context that it needs, or return None if it adds nothing.

        Its heading is left out only if the reader has seen its words, and the checker supports the sentence without it.
        """
        shown = {s.text for part in self._parts for s in part.sentences}
        new = [s for s in _with_context(source, self._sentences) if s.verbatim not in shown]
        if source.text.endswith("?") or all(self.has_said(s.stems) for s in new):
            return None
        new = [s for s in new if s.procedure is not None or s.lead_in.endswith(":") or not self.has_said(s.stems)]
        known = set(self._query).union(*self._said, *(s.stems for s in new))
        plain = all(s.prose and not (s.lead_in or s.speaker or s.procedure is not None) for s in new)
        heading_known = self._in_current_section(new) or known.issuperset(stems(source.heading))
        if plain and heading_known and self._judge(new)(" ".join(s.text for s in new)).supported:
            first = self.written(new[0].quoted, new)
            return first._replace(sentences=[*first.sentences, *(s.quoted for s in new[1:])])
        previous = self._parts[-1].sources[-1] if self._parts and self._parts[-1].quoted else None
        return SummaryPart(list(quotes(new, previous)), new, quoted=True)

    def _in_current_section(self, sources: Sequence[Sentence]) -> bool:
        """Whether these sentences are all from the section that the summary's last part came from."""
        before = self._parts[-1].sources[-1:] if self._parts else []
        return bool(before and sources) and all(source.heading == before[0].heading for source in sources)


def _with_context(source: Sentence, sentences: Sequence[Sentence]) -> list[Sentence]:
    """A source sentence with the rest of its procedure or short list, or with its antecedent.

    The result is empty for a fragment, and for a lead-in whose items cannot be quoted with it.
    """
    steps = (s for s in (source, *sentences) if s is source or source.quoted in s.context[-1:])
    if step := next((s for s in steps if s.procedure is not None), None):
        procedure = [s for s in sentences if (s.citation.index, s.procedure) == (step.citation.index, step.procedure)]
        # A chunk may end on a lead-in whose items it lacks.
        return procedure[:-1] if procedure[-1].text.endswith(":") else procedure
    is_lead_in = source.text.endswith(":") and not source.speaker
    lead = source.quoted if is_lead_in else source.context[-1] if source.lead_in.endswith(":") else None
    items = [s for s in sentences if lead in s.context]
    if items and sum(len(s.text.split()) for s in items) <= _MAX_WHOLE_LIST_WORDS:
        return items
    return [] if is_lead_in or source.fragment else with_antecedent(source, sentences)
