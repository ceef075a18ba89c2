"""Words in any script, and the stems by which English ones are compared."""

import re
from functools import lru_cache

import regex
from Stemmer import Stemmer

_IDEOGRAPH = r"[\p{Han}\p{Hiragana}\p{Katakana}]"
# The Unicode class of scripts that need a dictionary to be split into words: Thai, Lao, Khmer and Burmese.
JOINED = r"\p{Line_Break=Complex_Context}"
_UNSPACED = rf"[{_IDEOGRAPH}{JOINED}]"
_LETTERS_PER_WORD = {regex.compile(rf"{_IDEOGRAPH}+"): 1.7, regex.compile(rf"{JOINED}+"): 4.5}
_CHARACTER = regex.compile(rf"(?={_UNSPACED})\X", regex.VERSION1)
_WRAP = regex.compile(rf"(?<={_IDEOGRAPH}|[、。\uff0c])[ \t]*+\r?\n[ \t]*+(?={_IDEOGRAPH})")

# A word with what follows it. Where words cannot be told apart, each character stands for one.
WORD_AND_GAP = regex.compile(rf"(?:{_CHARACTER.pattern}|[\w--{_UNSPACED}]+)\W*|\W+", regex.VERSION1)

_WORD = re.compile(r"\d+(?:[.,:]\d+)*|[^\W\d_]+(?:['\u2019][^\W\d_]+)?")
_UNITS = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_NUMBERS = {name: value for value, name in enumerate(f"{_UNITS} seventeen eighteen nineteen".split())}
_NUMBERS |= {name: 10 * value for value, name in enumerate(_TENS.split(), 2)}
_NUMBERS |= {"hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9}

FUNCTION_WORDS = frozenset(
    """a about after again all also although am an and another any anything are as at back be because been before being
    both but by can could did do does doing done during each either else even ever every for from further get gets go
    going gonna got had has have having he her here hers herself him himself his how however i if in into is it its
    itself just kind let like ll made make many may maybe me might more most much must my myself no nor not now of off
    oh okay on once one only onto or other others our out over own per please quite rather re really s shall she should
    since so some something sort still such t than that the their them themselves then there therefore these they thing
    things this those though through thus to too under until up upon us ve very was we well were what when where whether
    which while who whom whose why will with would yeah yes yet you your""".split()
)


def spaced(text: str) -> str:
    """The text with spaces around each character of a script that is written without spaces.

    >>> spaced("窯はv2").split()
    ['窯', 'は', 'v2']
    """
    return text if text.isascii() else _CHARACTER.sub(r" \g<0> ", text)


def word_count(text: str) -> int:
    """How many words a text has, estimated from the usual word length in scripts without spaces.

    >>> word_count("The kiln is fired on Tuesdays"), word_count("窑每周二烧制一次")
    (6, 5)
    """
    count = 0.0
    for pattern, letters in () if text.isascii() else _LETTERS_PER_WORD.items():
        count += sum(map(len, pattern.findall(text))) / letters
        text = pattern.sub(" ", text)
    return round(count) + sum(any(map(str.isalnum, word)) or not count for word in text.split())


def unwrapped(text: str) -> str:
    r"""The text without the line breaks that fall between ideographs, where a break does not mean a space.

    >>> unwrapped("窑每周\n二烧制\nonce")
    '窑每周二烧制\nonce'
    """
    return _WRAP.sub("", text)


def words(text: str) -> list[str]:
    """A text's words and numbers, as they are written."""
    return _WORD.findall(text)


@lru_cache(maxsize=50_000)
def stem(word: str) -> str:
    """What a word shares with its inflections, or "" for a function word. A number becomes plain digits.

    >>> [stem(word) for word in ("Fired", "firing", "the", "twelve", "1,200.50", "kiln's")]
    ['fire', 'fire', '', '12', '1200.5', 'kiln']
    """
    if word[0].isdigit():
        digits = re.sub(r",(?=\d{3})", "", word)
        return digits.rstrip("0").rstrip(".") if re.fullmatch(r"\d+\.\d+", digits) else digits
    plain, _, clitic = word.casefold().replace("\u2019", "'").partition("'")
    if word != "May" and (plain in FUNCTION_WORDS or clitic == "t"):
        return ""
    if plain in _NUMBERS:
        return str(_NUMBERS[plain])
    return str(Stemmer("english", 0).stemWord(plain))  # Threads cannot share a stemmer.


def stems(text: str) -> list[str]:
    """The stems of a text's content words, in order."""
    return [word_stem for word in words(text) if (word_stem := stem(word))]
