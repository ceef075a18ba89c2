"""What a model overlooks: code and identifiers must be the sources' own, and figures should have their values."""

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
# A citation mark, in any style, stands in brackets. Behind a name or in front of an address, brackets are no mark.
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
        tokens = {_bare(token) for token in _TOKEN.findall(self._text)}
        self._flags = tuple({f"-{token.lstrip('-')}" for token in tokens if re.match(r"--[^\W\d]", token)})
        # A file's name may be given without its folders, and a version or a product without its hyphen.
        self._names = tokens | {part for token in tokens for part in re.split(r"/|(?<=\w)[-.]", token)}

    @cached_property
    def _values(self) -> set[object]:
        return {value for block in blocks(self._text) for pair in _values(block) for value in pair}

    def changed_code(self, sentence: str) -> Iterator[Span]:
        """The code, flags, paths and identifiers of a sentence that the texts do not have."""
        for found in _CODE.finditer(sentence):
            lines = (" ".join(normalize(line).split()) for line in (found["block"] or found["span"]).splitlines())
            if not all(self._has(line) for line in lines if line):
                yield found.span()
        for found in _TOKEN.finditer(_CODE.sub(_blank, _claim(sentence))):
            token = _bare(normalize(found[0]))
            # "git push-force" has swallowed a flag's dashes.
            glued = token.endswith(self._flags) and self._has(token.rpartition("-")[0] + " -", whole=False)
            # Prose gives a name its capital.
            known = not self._names.isdisjoint((token, token[:1].swapcase() + token[1:]))
            if (glued or _IDENTIFIER.search(token)) and not known and not self._has_parts(token):
                yield found.span()

    def has_new_figure(self, sentence: str) -> bool:
        """Whether a sentence has a figure whose value the texts lack, however either spells it.

        >>> known = Literals(["It closes at 18:00, and costs $1,200.00 for 25 days."])
        >>> known.has_new_figure("By 6 pm, pay $1200 for twenty-five days [2]."), known.has_new_figure("Pay €1200.")
        (False, True)
        """
        return any(exact not in self._values for exact, _ in _values(normalize(_claim(sentence)), fewest=3))

    def _has(self, code: str, whole: bool = True) -> bool:
        ending = r"(?![\w-])" if whole else ""
        return code in self._text and bool(re.search(rf"(?<![\w-]){re.escape(code)}{ending}", self._text))

    def _has_parts(self, token: str) -> bool:
        """Prose joins names to plain words, as in "IPv6-only" and "mp3/mp4"."""
        parts = re.split(r"(?<=\w)[-/](?=\w)", token) if token[0].isalnum() and not token.endswith(self._flags) else []
        plain = len(parts) > 1 and all(one in self._names or not _IDENTIFIER.search(one) for one in parts)
        return (plain and "." not in token) or self._has(token)


def has_identifiers(text: str) -> bool:
    """Whether a text has a flag, a path or a name from code."""
    return any(_IDENTIFIER.search(_bare(token)) for token in _TOKEN.findall(text))


def _bare(token: str) -> str:
    """A token without a full stop behind it, or Markdown's emphasis."""
    token = token.rstrip(".")
    return token.strip("_") if re.fullmatch(r"_?[^\W_]+_?", token) else token


def _blank(found: re.Match[str]) -> str:
    return " " * len(found[0])


def _claim(sentence: str) -> str:
    """What numbers a sentence or cites a source is no part of what it states. Offsets stay."""
    marker = ITEM.match(sentence)
    return _CITATION_MARK.sub(_blank, _blank(marker) + sentence[marker.end() :] if marker else sentence)


def _values(text: str, fewest: int = 0) -> Iterator[tuple[object, object]]:
    """Each figure's value with its currency, and without. Number words under `fewest` are mostly pronouns."""
    for found in _FIGURE.finditer(alpha2digit(text, "en", fewest)):
        if found["time"]:
            try:
                time = dates.parse(re.sub(r"(?<=\d)\.(?=\d)", ":", found["time"])).time()
            except ValueError:
                yield found["time"], found["time"]
            else:
                yield time, time
        else:
            number = Decimal("-" * bool(found["sign"]) + found["number"].replace(",", ""))
            yield (found["currency"], number) if found["currency"] else number, number
