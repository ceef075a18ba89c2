"""Near misses: a relevant document with one year, model number or name changed, and pages that repeat a question."""

import re
from collections.abc import Sequence
from datetime import date, timedelta
from random import Random

from rag_filters.data.examples import Example
from rag_filters.passages import Passage

_NUMBER = re.compile(r"(?<![\w.,])[A-Za-z]*\d[\w.]*\w")
_NAME = re.compile(r"(?<=[a-z,] )[A-Z][a-z]{3,}(?: [A-Z][a-z]{2,})*\b")
_DATES = ("{0:%Y-%m-%d}", "{0.day} {0:%B %Y}", "{0:%B} {0.day}, {0.year}", "{0.day} {0:%b %Y}", "{0:%d.%m.%Y}")
_HEADS = ("{label}: {text}", "# {label}\n\n{text}", "{text} ({label})", "{text}\nThis applies to {label} only.")
_TAILS = ("{query} ({label})", "{label}: {query}", "{query}, for {label}?", "{query} in {label}?")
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


def names_in(text: str) -> list[str]:
    """Runs of capitalised words within a sentence.

    >>> names_in("The kiln of Mary Finch stands in Leeds.")
    ['Mary Finch', 'Leeds']
    """
    return _NAME.findall(text)


def swapped(query: str, text: str, names: Sequence[str], random: Random) -> Example | None:
    """A document, beside itself with another number or name in place of one that the query shares with it.

    Half of the queries ask for the changed one, so that a text that reads oddly is no shortcut.
    """
    numbers = [one for one in _NUMBER.findall(query) if _whole(one).search(text)]
    shared = [one for one in names_in(text) if _whole(one).search(query)]
    if not (numbers or shared):
        return None
    old = random.choice(numbers or shared)
    new = _other_digit(old, random) if numbers else random.choice(names)
    other = _whole(old).sub(new, text)
    if _whole(new).search(f"{query} {text}") or any(_whole(word).search(other) for word in old.split()):
        return None
    if random.random() < 0.5:
        query, text, other = _whole(old).sub(new, query), other, text
    return Example(query, (Passage(text), Passage(other)), (True, False))


def labelled(query: str, evidence: str, random: Random) -> Example:
    """Evidence under the year, date, version or model that the query asks about, and under a neighbouring one."""
    asked, right, wrong = _labels(random)
    head = random.choice(_HEADS)
    passages = tuple(Passage(head.format(label=label, text=evidence)) for label in (right, wrong))
    return Example(random.choice(_TAILS).format(query=query.rstrip("?. "), label=asked), passages, (True, False))


def _labels(random: Random) -> tuple[str, str, str]:
    """A label as the query spells it, the same as a document does, and another."""
    day, number = date(2008, 1, 1) + timedelta(random.randrange(7000)), random.randint(1, 12)
    kind = random.choice(("date", "year", "version", "model"))
    if kind == "date":
        asked, written = random.choices(_DATES, k=2)
        other = day + timedelta(random.choice((-365, -61, -9, 3, 30, 365)))
        return asked.format(day), written.format(day), written.format(other)
    if kind == "year":
        written = random.choice(("{}", "the {} edition", "{} report"))
        return str(day.year), written.format(day.year), written.format(day.year + random.choice((-3, -1, 1, 2)))
    if kind == "version":
        value, forms = f"{number}.{day.day}", ("version {}", "v{}", "release {}")
    else:
        value, forms = f"{random.choice(('X', 'GT', 'MK-', 'A'))}{number * 50}", ("model {}", "the {}", "{}")
    asked, written = random.choices(forms, k=2)
    return asked.format(value), written.format(value), written.format(_other_digit(value, random))


def _whole(phrase: str) -> re.Pattern[str]:
    return re.compile(rf"(?<!\w){re.escape(phrase)}(?!\w)", re.IGNORECASE)


def _other_digit(value: str, random: Random) -> str:
    at = random.choice([i for i, character in enumerate(value) if character.isdigit()][-2:])
    return f"{value[:at]}{(int(value[at]) + random.randint(1, 9)) % 10}{value[at + 1 :]}"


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
