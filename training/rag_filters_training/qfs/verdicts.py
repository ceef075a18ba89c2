"""What the generator learns beside writing: whether a text implies a claim, and whether it answers a question."""

import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from random import Random
from typing import NamedTuple

from rag_filters.data.textfiles import json_lines, read_text
from rag_filters.summarizing.answers.checking import Checker, shared
from rag_filters.summarizing.hqfs.generator import NO, REFUSAL, UNKNOWN, YES
from rag_filters.summarizing.hqfs.sources import Sentence, read_sentences
from rag_filters.text.cleaning import clean
from rag_filters_training.common.tasks import Task, read_conversations, read_tasks

_NEGATION = re.compile(r" not\b(?! only)|(?<=\b(?:is|do))n['\u2019]t|(?<=\b(?:are|was|did|has))n['\u2019]t| never\b")
_AUXILIARY = re.compile(r"\b(?:is|are|was|were|can|will|should|must|may)\b(?!['\u2019])")
_FEWEST_WORDS, _MOST_WORDS, _ANSWER_WORDS = 6, 40, 3
# With less of its words in its premise, a sentence of an answer may be small talk, or cite the wrong place.
_LEAST_SHARED = 0.5


class Verdict(NamedTuple):
    """A text, a claim or a question about it, and the reply to learn."""

    text: str
    asked: str
    reply: str
    is_claim: bool = True


def claims(path: Path, random: Random) -> Iterator[Verdict]:
    """Rows with a "claim", a "title", the sentences of its "evidence", and whether it is "supported"."""
    for where, row in json_lines(read_text(path), str(path)):
        try:
            premise = " ".join(f"{row['title']}: {sentence}" for sentence in row["evidence"])
            yield Verdict(clean(premise), clean(row["claim"]), YES if row["supported"] else NO)
        except (KeyError, TypeError) as error:
            raise ValueError(f'{where}: expected "claim", "title", "evidence" and "supported" ({error!r}).') from error


def corrupted(path: Path, random: Random) -> Iterator[Verdict]:
    """Sentences of help-desk pages, as they are or with a negation added or removed."""
    for passage in dict.fromkeys(one for task in read_conversations(path) for one in task.passages):
        sentences = read_sentences([passage])
        prose = [at for at, one in enumerate(sentences) if _FEWEST_WORDS <= len(one.text.split()) <= _MOST_WORDS]
        negated = [at for at in prose if _NEGATION.search(sentences[at].text)]
        plain = [at for at in prose if at not in negated and _AUXILIARY.search(sentences[at].text)]
        # Both kinds come as often, true and false, so that a negation alone says nothing.
        for at in (random.choice(negated), random.choice(plain)) if negated and plain else ():
            true, reach = sentences[at].text, random.randrange(2)
            false = _NEGATION.sub("", true, count=1) if at in negated else _AUXILIARY.sub(r"\g<0> not", true, count=1)
            premise = " ".join(one.labelled for one in sentences[max(at - reach, 0) : at + reach + 1])
            yield Verdict(premise, true, YES) if random.random() < 0.3 else Verdict(premise, false, NO)


def references(path: Path, random: Random) -> Iterator[Verdict]:
    """Sentences of help-desk answers, beside what the check would cite from their own pages, or from other ones."""
    tasks = [task for task in read_conversations(path) if task.summaries]
    for task in tasks:
        other = random.choice(tasks)
        if random.random() > 0.25:
            own = _cited(task.summaries[0], _evidence(task), YES)
            yield from (one for one in own if shared(one.text, one.asked) >= _LEAST_SHARED)
        elif set(other.passages).isdisjoint(task.passages):
            yield from _cited(task.summaries[0], _evidence(other), UNKNOWN)


def answerable(path: Path, random: Random) -> Iterator[Verdict]:
    """A document that holds its question's answer, or the first two of a list that has none."""
    for task in read_tasks(path):
        texts = [clean(one.text) for one in task.passages]
        if not task.answerable:
            yield from (Verdict(text, task.query.text, REFUSAL, is_claim=False) for text in texts[:2])
        elif task.summaries and (own := [texts[s.index] for s in task.evidence if task.summaries[0] in texts[s.index]]):
            yield Verdict(own[0], task.query.text, " ".join(task.summaries[0].split()[:_ANSWER_WORDS]), is_claim=False)


READERS: dict[str, Callable[[Path, Random], Iterator[Verdict]]] = {
    reader.__name__: reader for reader in (claims, corrupted, references, answerable)
}


def _evidence(task: Task) -> list[Sentence]:
    return [one for one in task.sentences if task.in_evidence(one)]


def _cited(answer: str, sources: Sequence[Sentence], reply: str) -> list[Verdict]:
    """The widest premise that the check would try for each sentence."""
    tried: dict[str, str] = {}

    def refuse(premise: str, claim: str) -> bool:
        tried[claim] = premise
        return False

    list(Checker(sources, refuse)(answer))
    return [Verdict(premise, claim, reply) for claim, premise in tried.items()]
