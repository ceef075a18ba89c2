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

# A list of up to so many words is quoted whole, since some of its items would pass for all.
_SHORT_LIST = 70

# From the sentences that the generator read, to what judges each one that it writes.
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
        """Take the request, every sentence of the sources, and what checks a sentence."""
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
        """Take a part, and give its sentences."""
        self._parts.append(part)
        self._said += [stems(one.text) for one in part.sentences]
        return part.sentences

    def written(self, sentence: SummarySentence, sources: list[Sentence]) -> SummaryPart:
        """After a quotation, a new paragraph shows that the sentence does not stand under its heading."""
        if not (self._parts and self._parts[-1].quoted):
            return SummaryPart([sentence], sources)
        if self._goes_on(sources) and not self._parts[-1].sources[-1].lead_in:
            return SummaryPart([sentence], sources, quoted=True)
        return SummaryPart([replace(sentence, gap="\n\n")], sources)

    def quotation(self, source: Sentence) -> SummaryPart | None:
        """A source with all that it needs, unless it adds nothing.

        Its heading is left out only if the reader has had its words, and the checker finds the sentence true without.
        """
        given = {one.text for part in self._parts for one in part.sentences}
        new = [one for one in _whole(source, self._sentences) if one.verbatim not in given]
        if source.text.endswith("?") or all(self.has_said(one.stems) for one in new):
            return None
        new = [
            one for one in new if one.procedure is not None or one.lead_in.endswith(":") or not self.has_said(one.stems)
        ]
        known = set(self._query).union(*self._said, *(one.stems for one in new))
        plain = all(one.prose and not (one.lead_in or one.speaker or one.procedure is not None) for one in new)
        named = self._goes_on(new) or known.issuperset(stems(source.heading))
        if plain and named and self._judge(new)(" ".join(one.text for one in new)).supported:
            first = self.written(new[0].quoted, new)
            return first._replace(sentences=[*first.sentences, *(one.quoted for one in new[1:])])
        after = self._parts[-1].sources[-1] if self._parts and self._parts[-1].quoted else None
        return SummaryPart(list(quotes(new, after)), new, quoted=True)

    def _goes_on(self, sources: Sequence[Sentence]) -> bool:
        """Whether these are all from the section that the summary has come to."""
        before = self._parts[-1].sources[-1:] if self._parts else []
        return bool(before and sources) and all(one.heading == before[0].heading for one in sources)


def _whole(source: Sentence, sentences: Sequence[Sentence]) -> list[Sentence]:
    """A source with the rest of its procedure or short list, or with its antecedent.

    A fragment gives nothing, and nor does a lead-in without its items.
    """
    steps = (one for one in (source, *sentences) if one is source or source.quoted in one.context[-1:])
    if step := next((one for one in steps if one.procedure is not None), None):
        return [
            one for one in sentences if (one.citation.index, one.procedure) == (step.citation.index, step.procedure)
        ]
    announces = source.text.endswith(":") and not source.speaker
    lead = source.quoted if announces else source.context[-1] if source.lead_in.endswith(":") else None
    items = [one for one in sentences if lead in one.context]
    if items and sum(len(one.text.split()) for one in items) <= _SHORT_LIST:
        return items
    return [] if announces or source.fragment else with_antecedent(source, sentences)
