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
