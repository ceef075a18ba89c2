"""Other ways in which people type the same query."""

import re
from random import Random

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
        at = random.randrange(1, len(word) - 1)
        slip = random.choice((word[at + 1], word[at] + word[at : at + 2], word[at + 1] + word[at]))
        words[i] = word[:at] + slip + word[at + 2 :]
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
    """Bury a query in talk."""
    return " ".join([*random.sample(_PREAMBLES, random.randint(1, 3)), query, random.choice(_CLOSINGS)]).strip()
