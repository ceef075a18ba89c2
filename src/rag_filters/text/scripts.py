"""Words in any script. Chinese, Japanese, Thai and their neighbours put no spaces between theirs."""

import regex

_IDEOGRAPH = r"[\p{Han}\p{Hiragana}\p{Katakana}]"
# Unicode's class of the scripts whose words only a dictionary can find: Thai, Lao, Khmer and Burmese.
JOINED = r"\p{Line_Break=Complex_Context}"
_UNSPACED = rf"[{_IDEOGRAPH}{JOINED}]"
_LETTERS_A_WORD = {regex.compile(rf"{_IDEOGRAPH}+"): 1.7, regex.compile(rf"{JOINED}+"): 4.5}
_CHARACTER = regex.compile(rf"(?={_UNSPACED})\X", regex.VERSION1)
_WRAP = regex.compile(rf"(?<={_IDEOGRAPH}|[、。\uff0c])[ \t]*+\r?\n[ \t]*+(?={_IDEOGRAPH})")

# A word with what follows it. Where words cannot be told apart, each character stands for one.
WORD_AND_GAP = regex.compile(rf"(?:{_CHARACTER.pattern}|[\w--{_UNSPACED}]+)\W*|\W+", regex.VERSION1)


def spaced(text: str) -> str:
    """The text with spaces around each character of a script that has none.

    >>> spaced("窯はv2").split()
    ['窯', 'は', 'v2']
    """
    return text if text.isascii() else _CHARACTER.sub(r" \g<0> ", text)


def word_count(text: str) -> int:
    """How many words a text has, going by their usual length where no spaces tell.

    >>> word_count("The kiln is fired on Tuesdays"), word_count("窑每周二烧制一次")
    (6, 5)
    """
    count = 0.0
    for run, letters in () if text.isascii() else _LETTERS_A_WORD.items():
        count += sum(map(len, run.findall(text))) / letters
        text = run.sub(" ", text)
    return round(count) + sum(any(map(str.isalnum, word)) or not count for word in text.split())


def unwrapped(text: str) -> str:
    r"""The text without the line breaks that fall between ideographs, where they stand for no space.

    >>> unwrapped("窑每周\n二烧制\nonce")
    '窑每周二烧制\nonce'
    """
    return _WRAP.sub("", text)
