"""Variations on an example: other ways to type its query, and documents that only nearly answer it."""

import re
from collections.abc import Sequence
from datetime import date, timedelta
from random import Random

from rag_filters.data.examples import Example
from rag_filters.passages import Passage

_FILLERS = frozenset(
    "a an the of in on at to for from by with and or is are was were be been do does did has have had what which "
    "who whom whose when where why how that this these those it its as can could will would we our".split()
)
_REQUESTS = (
    "Tell me {}.",
    "Please explain {}",
    "I need to know {}.",
    "Can you find out {}?",
    "Hi! Quick question: {}? Thanks.",
    "Look up {} for me",
    "I was wondering {}, could you check the documents?",
    "Give me the details on {}",
)
_SEARCHES = (
    "{}",
    "{}",
    "papers on {}",
    "What work has been done on {}?",
    "Is there any research about {}?",
    "Summarize what is known about {}",
    "Give me an overview of {}",
    "Which methods exist for {}?",
)
_PREAMBLES = (
    "Sorry if this has been asked before, I did look but got nowhere.",
    "So I was talking to a friend at lunch and we could not agree, and now it is bugging me.",
    "I am new to all this and my manager wants an answer by Friday.",
    "Bit of background: I am writing a report, it is late, and my notes are a mess.",
    "Hello, hope you are well. I tried the search box twice and it was no use.",
    "My colleague used to deal with this but she left last month.",
)
_CLOSINGS = ("", "Any pointers welcome.", "No rush, and thanks a lot in advance!", "A short answer is fine, I think.")

_NUMBER = re.compile(r"(?<![\w.,])[A-Za-z]*\d[\w.]*\w")
_NAME = re.compile(r"(?<=[a-z,] )[A-Z][a-z]{3,}(?: [A-Z][a-z]{2,})*\b")
_DATES = ("{0:%Y-%m-%d}", "{0.day} {0:%B %Y}", "{0:%B} {0.day}, {0.year}", "{0.day} {0:%b %Y}", "{0:%d.%m.%Y}")
_TEXT_FORMS = ("{label}: {text}", "# {label}\n\n{text}", "{text} ({label})", "{text}\nThis applies to {label} only.")
_QUERY_FORMS = ("{query} ({label})", "{label}: {query}", "{query}, for {label}?", "{query} in {label}?")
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
_FAQ_ENTRIES = (
    "Q: {question}\nA: {answer}",
    "## {question}\n\n{answer}",
    "{question}\n{answer}",
    "Subject: {question}\n\nReply: {answer}",
)


def keywords(query: str) -> str:
    """Keep the content words.

    >>> keywords("When is the kiln fired?")
    'kiln fired'
    """
    return " ".join(word for word in re.findall(r"[\w'-]+", query) if word.lower() not in _FILLERS) or query


def misspell(query: str, random: Random) -> str:
    """Drop, double or swap a letter in up to two words."""
    words = query.split()
    candidates = [i for i, word in enumerate(words) if len(word) > 3]
    for i in random.sample(candidates, min(len(candidates), random.randint(1, 2))):
        word = words[i]
        j = random.randrange(1, len(word) - 1)
        typo = random.choice((word[j + 1], word[j] + word[j : j + 2], word[j + 1] + word[j]))
        words[i] = word[:j] + typo + word[j + 2 :]
    return " ".join(words)


def reword(query: str, random: Random) -> str:
    """Leave about half of all queries alone; turn the rest into keywords, typos, requests or lower case."""
    bare = query.rstrip("?. ")
    draw = random.random()
    if draw < 0.13:
        return keywords(query).lower()
    if draw < 0.23:
        return misspell(query, random)
    if draw < 0.31:
        return random.choice(_REQUESTS).format(bare[:1].lower() + bare[1:])
    return bare.lower() if draw < 0.43 else query


def search_request(summary: str, random: Random) -> tuple[str, str]:
    """The longest run of content words in a summary, and a search for that subject."""
    runs = re.split(rf"[,.;:()]|\b(?:{'|'.join(sorted(_FILLERS))})\b", summary.lower())
    subject = " ".join(max(runs, key=lambda run: len(run.split())).split()[-4:]) or summary
    return subject, random.choice(_SEARCHES).format(subject)


def ramble(query: str, random: Random) -> str:
    """Bury a query in chatty sentences."""
    return " ".join([*random.sample(_PREAMBLES, random.randint(1, 3)), query, random.choice(_CLOSINGS)]).strip()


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
    numbers = [number for number in _NUMBER.findall(query) if _whole_word(number).search(text)]
    shared = [name for name in names_in(text) if _whole_word(name).search(query)]
    if not (numbers or shared):
        return None
    old = random.choice(numbers or shared)
    new = _other_digit(old, random) if numbers else random.choice(names)
    other = _whole_word(old).sub(new, text)
    if _whole_word(new).search(f"{query} {text}") or any(_whole_word(word).search(other) for word in old.split()):
        return None
    if random.random() < 0.5:
        query, text, other = _whole_word(old).sub(new, query), other, text
    return Example(query, (Passage(text), Passage(other)), (True, False))


def labelled(query: str, evidence: str, random: Random) -> Example:
    """Evidence under the year, date, version or model that the query asks about, and under a neighbouring one."""
    asked, right, wrong = _labels(random)
    template = random.choice(_TEXT_FORMS)
    passages = tuple(Passage(template.format(label=label, text=evidence)) for label in (right, wrong))
    return Example(random.choice(_QUERY_FORMS).format(query=query.rstrip("?. "), label=asked), passages, (True, False))


def _labels(random: Random) -> tuple[str, str, str]:
    """Draw a label as the query spells it, the same label as a document spells it, and a different label."""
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


def _whole_word(phrase: str) -> re.Pattern[str]:
    return re.compile(rf"(?<!\w){re.escape(phrase)}(?!\w)", re.IGNORECASE)


def _other_digit(value: str, random: Random) -> str:
    index = random.choice([i for i, character in enumerate(value) if character.isdigit()][-2:])
    return f"{value[:index]}{(int(value[index]) + random.randint(1, 9)) % 10}{value[index + 1 :]}"


def echo(question: str, others: Sequence[str], random: Random) -> str:
    """A page that repeats a question without answering it: an index, an unanswered post, a pointer or a footer."""
    shown = [_retyped(q, random) for q in (question, *random.sample(others, min(len(others), random.randint(2, 5))))]
    if random.random() < 0.5:
        return random.choice(_POSTS).format(question=shown[0], other=shown[-1], number=random.randint(2, 30))
    line = random.choice(_INDEX_LINES)
    lines = (line.format(question=text, number=n) for n, text in enumerate(random.sample(shown, len(shown)), 1))
    return "\n".join([random.choice(_INDEX_TITLES), *lines])


def answered(question: str, answer: str, random: Random) -> str:
    """A FAQ's entry."""
    return random.choice(_FAQ_ENTRIES).format(question=_retyped(question, random), answer=answer)


def _retyped(question: str, random: Random) -> str:
    return question if random.random() < 0.3 else f"{question[:1].upper()}{question[1:].rstrip('?. ')}?"
