"""What the HTML views of a result and of a summary share."""

import html
import re

_UNPRINTABLE = re.compile("[\ud800-\udfff\x00-\x08\x0b\x0e-\x1f\x7f]")

# Colours are translucent and text inherits its own, so that a view suits any notebook theme.
_STYLE = """
.rag-filters { font: 15px/1.55 system-ui, sans-serif; max-width: 56em; text-align: left }
.rag-filters article { margin: .7em 0; padding: .5em .9em; border: 1px solid #8885; border-left: 5px solid #2a9d68;
  border-radius: 6px }
.rag-filters article > header { display: flex; flex-wrap: wrap; gap: 0 1em; font-size: 13px; overflow-wrap: anywhere }
.rag-filters .body { white-space: pre-wrap; overflow-wrap: anywhere; margin: .3em 0 0 }
.rag-filters .body, .rag-filters header > span { unicode-bidi: plaintext; text-align: start }
.rag-filters mark { color: inherit; background: rgb(255 150 0 / calc(var(--heat, 5) * 6.5%)); border-radius: 3px }
.rag-filters .verdict { min-width: 4.2em }
.rag-filters .dropped { border-left-color: #888 }
.rag-filters .dropped .body, .rag-filters article:not(.dropped) del { opacity: .65 }
.rag-filters .dropped del { text-decoration: none }
.rag-filters .controls { display: flex; flex-wrap: wrap; align-items: center; gap: .3em 1em }
.rag-filters [hidden] { display: none }
.rag-filters .tally { display: flex; flex-wrap: wrap; gap: .4em; font-size: 13px }
.rag-filters .tally > span { padding: 0 .6em; border-radius: 1em; background: #2a9d6840 }
.rag-filters .tally > .dropped { background: #8883 }
.rag-filters .overview { max-height: min(24em, 55vh); overflow-y: auto; margin: .7em 0; padding: 0; font-size: 13px }
.rag-filters .overview li { display: grid; grid-template-columns: 5em 6em 5.5em 1fr; gap: .7em; margin: 2px 0;
  padding: 0 .9em; border-left: 5px solid #2a9d68 }
.rag-filters .overview .dropped { border-left-color: #888 }
.rag-filters .overview a { overflow: hidden; text-overflow: ellipsis; white-space: nowrap; text-decoration: none }
.rag-filters .score { padding: 0 .3em; background: linear-gradient(90deg, #2a9d6850 var(--score), #8882 0) }
.rag-filters label { display: flex; align-items: center; gap: .6em }
.rag-filters input { width: 16em; max-width: 45vw; accent-color: #2a9d68 }
.rag-filters a { color: inherit; font-size: 13px }
.rag-filters :target { outline: 2px solid #2a9d68 }
.rag-filters .unsupported { text-decoration: underline wavy #e5484d }
.rag-filters .doubted { background: #e5484d55; border-radius: 3px }
"""


def as_text(text: str) -> str:
    """HTML that shows a user's text, whatever markup it holds.

    >>> as_text("<b>&")
    '&lt;b&gt;&amp;'
    """
    return html.escape(_UNPRINTABLE.sub("\ufffd", text))


def view(content: str) -> str:
    """Wrap HTML with its styles. The two `_ignore` classes stop a notebook from reading dollar signs as mathematics."""
    return f'<div class="rag-filters tex2jax_ignore mathjax_ignore"><style>{_STYLE}</style>{content}</div>'


def page(title: str, content: str) -> str:
    """A whole page around a view. It fetches nothing, and follows the reader's light or dark setting."""
    policy = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'"
    return (
        f'<!doctype html>\n<html lang="en"><head><meta charset="utf-8"><title>{as_text(title)}</title>\n'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        "<style>:root { color-scheme: light dark } body { max-width: 52em; margin: 1.5em auto; padding: 0 1em }\n"
        "h1 { font: 600 20px/1.3 system-ui, sans-serif; overflow-wrap: anywhere }</style></head>\n"
        f'<body><h1 dir="auto">{as_text(title)}</h1>\n{content}\n</body></html>\n'
    )
