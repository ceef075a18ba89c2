"""Pages that repeat a question, with its answer or without."""

from collections.abc import Sequence
from random import Random

_INDEX_TITLES = ("", "Contents", "FAQ", "Common questions", "Help topics", "Related articles", "People also ask")
_INDEX_LINES = (
    "- {question}",
    "{number}. {question}",
    "{question}",
    "* [{question}](#q{number})",
    "{question} ... {number}",
)
_POSTS = (
    "{question} I have looked everywhere and found nothing. Any help is appreciated.",
    "Subject: {question}\n\nSame problem here. Did anyone ever work this out?\n\n0 replies",
    "Asked {number} days ago: {question}\nNo answers yet. Be the first to reply.",
    "See also: {question}",
    'For this, read the article "{question}" in the help centre.',
    "Previous: {other} | Next: {question} | Was this page helpful? Yes No",
    'No results for "{question}". Check the spelling, or try fewer words.',
)
_PAIRS = (
    "Q: {question}\nA: {answer}",
    "## {question}\n\n{answer}",
    "{question}\n{answer}",
    "Subject: {question}\n\nReply: {answer}",
)


def echo(question: str, others: Sequence[str], random: Random) -> str:
    """An index of questions, an unanswered post, a pointer or a footer."""
    shown = [_typed(one, random) for one in (question, *random.sample(others, min(len(others), random.randint(2, 5))))]
    if random.random() < 0.5:
        return random.choice(_POSTS).format(question=shown[0], other=shown[-1], number=random.randint(2, 30))
    line = random.choice(_INDEX_LINES)
    lines = (line.format(question=one, number=n) for n, one in enumerate(random.sample(shown, len(shown)), 1))
    return "\n".join([random.choice(_INDEX_TITLES), *lines])


def answered(question: str, answer: str, random: Random) -> str:
    """A FAQ's entry."""
    return random.choice(_PAIRS).format(question=_typed(question, random), answer=answer)


def _typed(question: str, random: Random) -> str:
    return question if random.random() < 0.3 else f"{question[:1].upper()}{question[1:].rstrip('?. ')}?"
