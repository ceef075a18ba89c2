"""Checks for what the model misses: code and identifiers must appear in the sources, and figures should too."""

import re
from collections.abc import Iterable, Iterator
from decimal import Decimal
from functools import cached_property

from dateutil import parser as dates
from text_to_num import alpha2digit

from rag_filters.text.blocks import ITEM
from rag_filters.text.cleaning import blocks, normalize
from rag_filters.text.lines import Span

_TOKEN = re.compile(r"[-\w./~\\+]+")
# A flag, a path, or a name with a mark, a digit or a capital inside it. The model cannot read other scripts either.
_IDENTIFIER = re.compile(r"^--?[^\W\d]|^[~.]*/\w|_|[^\W\d]{2}\.[a-z]{2}|^[^\W\d]+\d|^[a-z]+[A-Z]|[^\W\0-\u024f]")
_CODE = re.compile(r"(?:```|~~~)[^\n`]*\n(?P<block>.+?)(?:```|~~~|\Z)|`(?P<span>[^`]+)`", re.DOTALL)
# A citation mark of any style is in brackets. Brackets straight after a name, or before a link's URL, do not count.
_CITATION_MARK = re.compile(
    r"(?<![\w)])\[[^\[\]`]{1,120}\](?!\()|\[\^?\d{1,3}\](?=\[|\W*$)|【[^【】]{1,120}】|\([A-Za-z]{3,10}[_ ]?\d{1,3}\)"
)
_FIGURE = re.compile(
    r"(?P<time>\b\d{1,2}(?:[:.]\d\d)? ?[AaPp]\.?[Mm]\b|\b\d{1,2}:\d{1,2}\b)"
    r"|(?P<sign>(?<![\w.)%])(?<!\d )[-\u2212])?(?P<currency>[$£€¥])?(?<![\d.])(?P<number>\d+(?:,\d{3})*(?:\.\d+)?)"
)


class Literals:
    """The code, the identifiers and the figures of some texts."""

    def __init__(self, texts: Iterable[str]) -> None:
        """Read the sources, and the question, whose own figures and names an answer may repeat."""
        self._text = " \0 ".join(" ".join(normalize(block).split()) for text in texts for block in blocks(text))
        tokens = {_strip_token(token) for token in _TOKEN.findall(self._text)}
        self._flags = tuple({f"-{token.lstrip('-')}" for token in tokens if re.match(r"--[^\W\d]", token)})
        # A file's name may be given without its folders, and a version or a product without its hyphen.
        self._names = tokens | {part for token in tokens for part in re.split(r"/|(?<=\w)[-.]", token)}

    @cached_property
    def _values(self) -> set[object]:
        return {value for block in blocks(self._text) for pair in _values(block) for value in pair}

    def changed_code(self, sentence: str) -> Iterator[Span]:
        """The code, flags, paths and identifiers of a sentence that the texts do not have."""
        for match in _CODE.finditer(sentence):
            lines = (" ".join(normalize(line).split()) for line in (match["block"] or match["span"]).splitlines())
            if not all(self._has_code(line) for line in lines if line):
                yield match.span()
        for match in _TOKEN.finditer(_CODE.sub(_blank, _claim(sentence))):
            token = _strip_token(normalize(match[0]))
            # Catch a flag that is glued to the word before it: "git push-force" for "git push --force".
            glued = token.endswith(self._flags) and self._has_code(token.rpartition("-")[0] + " -", whole=False)
            # Prose may change the case of a name's first letter.
            known = not self._names.isdisjoint((token, token[:1].swapcase() + token[1:]))
            if (glued or _IDENTIFIER.search(token)) and not known and not self._has_known_parts(token):
                yield match.span()

    def has_new_figure(self, sentence: str) -> bool:
        """Whether a sentence has a figure whose value the texts lack, however either spells it.

        >>> known = Literals(["It closes at 18:00, and costs $1,200.00 for 25 days."])
        >>> known.has_new_figure("By 6 pm, pay $1200 for twenty-five days [2]."), known.has_new_figure("Pay €1200.")
        (False, True)
        """
        return any(exact not in self._values for exact, _ in _values(normalize(_claim(sentence)), fewest=3))

    def _has_code(self, code: str, whole: bool = True) -> bool:
        ending = r"(?![\w-])" if whole else ""
        return code in self._text and bool(re.search(rf"(?<![\w-]){re.escape(code)}{ending}", self._text))

    def _has_known_parts(self, token: str) -> bool:
        """Whether the texts have a token, or it only joins their names and plain words ("IPv6-only", "mp3/mp4")."""
        parts = re.split(r"(?<=\w)[-/](?=\w)", token) if token[0].isalnum() and not token.endswith(self._flags) else []
        plain = len(parts) > 1 and all(part in self._names or not _IDENTIFIER.search(part) for part in parts)
        return (plain and "." not in token) or self._has_code(token)


def has_identifiers(text: str) -> bool:
    """Whether a text has a flag, a path or a name from code."""
    return any(_IDENTIFIER.search(_strip_token(token)) for token in _TOKEN.findall(text))


def _strip_token(token: str) -> str:
    """A token without trailing full stops or Markdown's emphasis."""
    token = token.rstrip(".")
    return token.strip("_") if re.fullmatch(r"_?[^\W_]+_?", token) else token


def _blank(match: re.Match[str]) -> str:
    return " " * len(match[0])


def _claim(sentence: str) -> str:
    """Blank out a sentence's list marker and citation marks, which claim nothing. Offsets are unchanged."""
    marker = ITEM.match(sentence)
    return _CITATION_MARK.sub(_blank, _blank(marker) + sentence[marker.end() :] if marker else sentence)


def _values(text: str, fewest: int = 0) -> Iterator[tuple[object, object]]:
    """Each figure's value with its currency, and without. Skip number words under `fewest`: most are pronouns."""
    for match in _FIGURE.finditer(alpha2digit(text, "en", fewest)):
        if match["time"]:
            try:
                time = dates.parse(re.sub(r"(?<=\d)\.(?=\d)", ":", match["time"])).time()
            except ValueError:
                yield match["time"], match["time"]
            else:
                yield time, time
        else:
            number = Decimal("-" * bool(match["sign"]) + match["number"].replace(",", ""))
            yield (match["currency"], number) if match["currency"] else number, number
