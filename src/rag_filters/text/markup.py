"""Taking Markdown's marks off a line of prose, and leaving every figure and sign as it is."""

import re

_BULLET = re.compile(r"^(?:[*•] |[-+] (?![.$£€]?\d))")
_ADDRESS = re.compile(r"(?<=\])\((?:[^()\s]|\([^()\s]{0,100}\)){0,2000}+\)")
# Code is matched first, so that nothing inside it is touched. Stars within a word are operators, as in 2**10.
_INLINE = re.compile(
    r"(?P<ticks>`++)(?P<code>[^`]{1,2000}+)(?P=ticks)|`{3,}+"
    r"|(?<![\w*)\]])\*\*(?P<strong>[^\s*](?:[^*]|\*(?!\*)){0,500}?)(?<!\s)\*\*(?![\w(])"
    r"|!?\[(?P<link>[^\[\]]{0,500}+)\]\((?:\{[%{][^{}]{0,300}[%}]\}|[^()\s]|\([^()\s]{0,100}\)){0,2000}+\)"
)


def without_markup(line: str) -> str:
    """A cleaned line without its bullet, its bold and code marks, and its links' addresses.

    >>> without_markup("- **Up to** 2**10 or 3**4 in `a**b`, see [the rota](a.md)")
    'Up to 2**10 or 3**4 in a**b, see the rota'
    """
    return _without_inline(_BULLET.sub("", line))


def _without_inline(text: str) -> str:
    return _INLINE.sub(lambda found: found["code"] or _without_inline(found["strong"] or found["link"] or ""), text)


def without_addresses(text: str) -> str:
    """A text without the addresses of its links.

    >>> without_addresses("See [the rota](https://example.org/rota).")
    'See [the rota].'
    """
    return _ADDRESS.sub("", text)
