"""Telling source code, config files and commands from prose, by their syntax, where no fence marks them."""

import re
from collections.abc import Sequence

from rag_filters.text.lines import Line

_CODE = re.compile(
    r"""
    (?:\$|>>>|\#!|//|/\*|\*/|[{}\]])            # a prompt, a comment or a bracket
    | <[/?!]?\w[^<>]{0,200}>(?:$|<|[^<]{0,80}</)  # a tag
    | \[[\w .:"*/@-]{1,80}\]$ | \[$ | \[[{"]    # a section, or a list
    | "[^"]{1,200}"\ ?:                         # a JSON key
    | (?:[a-z]+\ ){0,2}[\w.\[\]"'$-]{1,80}\ ?[-+*/:|]?=(?!=)  # an assignment
    | [a-z_][\w.-]{0,60}:(?:\ \S+)?$            # a YAML key
    | (?:[a-z]+\ ){0,3}[\w.:]{1,80}\(.{0,300}[):;,(]$  # a call or a definition
    | @\w[\w.]{0,80}(?:\(|$)                    # a decorator
    """,
    re.VERBOSE,
)
_CODE_END = ("{", "}", "\\", ");", "},")
_SENTENCE_END = re.compile(r"[^\W_][)\"'”`*]{0,3}[.!?](?:$| +[A-Z])|[。！？।؟]")  # noqa: RUF001
_PLAIN_WORD = re.compile(r"[(\"“]?[^\W\d_]+(?:['\u2019-][^\W\d_]+)*[)\"”]?[.,;:!?\u2010]?")


def is_code(lines: Sequence[Line]) -> bool:
    """Whether half of a paragraph's lines, comments apart, have the syntax of code.

    >>> [is_code([Line(text, 0, 0, 0)]) for text in ("port = 80", "def fee(days):", "Pay the fee (in cash):")]
    [True, True, False]
    """
    uncommented = [line for line in lines if not line.text.startswith(("#", ";"))]
    own = [line.text for line in uncommented]
    # What stands under the opening line of a function or a key may be anything.
    opens = len(own) > 1 and lines[1].indent > lines[0].indent and own[0].endswith((":", "{")) and _has_syntax(own[0])
    lead = 2 * sum(map(_has_syntax, own)) - len(own)
    return bool(own) and (opens or lead > 0 or (lead == 0 and not any(is_prose([line]) for line in uncommented)))


def is_prose(lines: Sequence[Line]) -> bool:
    """Whether lines are mostly plain words, with the end of a sentence among them or enough of them to be one."""
    text = " ".join(line.text for line in lines[:8])[:1000]
    words = text.split()
    plain = sum(bool(_PLAIN_WORD.fullmatch(word)) for word in words) / max(len(words), 1)
    return plain >= 0.5 if _SENTENCE_END.search(text) else plain >= 0.8 and len(words) >= 7 * min(len(lines), 8)


def _has_syntax(text: str) -> bool:
    return (bool(_CODE.match(text)) or text.endswith(_CODE_END)) and not _SENTENCE_END.search(
        text[-4:] if text[0] in '{["' else text
    )
