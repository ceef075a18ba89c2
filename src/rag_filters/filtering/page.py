"""A result as HTML: each document's score, verdict and attention, and a slider for the threshold."""

import math
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import groupby

from rag_filters.filtering.results import ScoredPassage, Selection
from rag_filters.pages import as_text, view

_LEVELS = 8

# The rule of `FilterResult.kept`. Cards are in rank order, and one that passes at any threshold has a bar of 1.
_RESELECT = """
const view = this.closest('.rag-filters'), cap = Number(this.dataset.cap);
let kept = 0;
for (const card of view.querySelectorAll('article')) {
  const keep = Number(card.dataset.bar) >= Number(this.value) && kept < cap;
  kept += keep;
  card.classList.toggle('dropped', !keep);
  card.querySelector('.verdict').textContent = keep ? 'kept' : 'dropped';
}
view.querySelector('output').textContent = Number(this.value).toFixed(3);
view.querySelector('.count').textContent = kept;
"""


def result_html(ranked: Sequence[ScoredPassage], kept: Collection[int], threshold: float, options: Selection) -> str:
    """The view of some documents, best first."""
    slider = (
        f'<input type="range" min="0" max="1" step="any" value="{threshold}" autocomplete="off" '
        f'data-cap="{options.top_n or len(ranked)}" oninput="{as_text(_RESELECT)}">'
    )
    controls = (
        f'<div class="controls"><label>Threshold {slider}<output>{threshold:.3f}</output></label>'
        f'<span>Kept <b class="count">{len(kept)}</b> of {len(ranked)}</span>'
        "<span>Stronger <mark>colour</mark>, more attention</span></div>"
    )
    return view(controls + "".join(_card(one, rank, one.index in kept, options) for rank, one in enumerate(ranked)))


def _card(one: ScoredPassage, rank: int, kept: bool, options: Selection) -> str:
    bar = (1 if rank < options.min_keep else one.score) if one.scored else 1 if options.on_unscored == "keep" else -1
    names = (f"score {one.score:.3f}" if one.scored else "unscored", one.passage.heading, one.passage.id)
    header = "".join(f"<span>{as_text(str(name))}</span>" for name in names if name)
    return (
        f'<article class="{"" if kept else "dropped"}" data-bar="{bar}">'
        f'<header><b class="verdict">{"kept" if kept else "dropped"}</b>{header}</header>'
        f'<p class="body">{"".join(_body(one, options.prune))}</p></article>'
    )


def _body(one: ScoredPassage, prune: bool) -> Iterator[str]:
    """The whole text, with what pruning removes struck out. An unlikely document's colours are faint."""
    text = one.passage.text
    words = [found.span() for found in re.finditer(r"\S+|\s+", text)]
    shares = one.attention.shares(text, words) if one.attention else [0.0] * len(words)
    heat = [round(_LEVELS * math.sqrt(share * max(one.score, 0.1))) for share in shares]
    spans = (one.pruned if prune else one).spans
    for stays, places in groupby(range(len(words)), lambda i: any(a <= words[i][0] < b for a, b in spans)):
        parts = []
        for level, run in groupby(places, heat.__getitem__):
            shown = as_text("".join(text[slice(*words[i])] for i in run))
            parts.append(f'<mark style="--heat:{level}">{shown}</mark>' if level else shown)
        yield "".join(parts) if stays else f"<del>{''.join(parts)}</del>"
