"""A result as HTML: each document's score, verdict and attention, and a slider for the threshold."""

import math
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

from rag_filters.display.pages import as_text, view
from rag_filters.passages import Passage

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


@dataclass(frozen=True)
class Card:
    """One document of the view.

    Attributes:
        passage: The input.
        score: None if it is unscored.
        kept: Its verdict.
        reason: Why.
        bar: The highest threshold at which it passes.
        spans: What pruning leaves. With none, all of it.
        starts: Where each word starts.
        weights: Each word's attention.
    """

    passage: Passage
    score: float | None
    kept: bool
    reason: str
    bar: float
    spans: Sequence[tuple[int, int]]
    starts: Sequence[int]
    weights: Sequence[float]


def result_html(cards: Sequence[Card], threshold: float, top_n: int | None, answerability: float | None) -> str:
    """The view of some documents, best first."""
    slider = (
        f'<input type="range" min="0" max="1" step="any" value="{threshold}" autocomplete="off" '
        f'data-cap="{top_n or len(cards)}" oninput="{as_text(_RESELECT)}">'
    )
    controls = (
        f'<div class="controls"><label>Threshold {slider}<output>{threshold:.3f}</output></label>'
        f'<span>Kept <b class="count">{sum(one.kept for one in cards)}</b> of {len(cards)}</span>'
        "<span>Stronger <mark>colour</mark>, more attention</span></div>"
    )
    return view(controls + "".join(map(_card, cards)))


def _card(one: Card) -> str:
    names = ("unscored" if one.score is None else f"score {one.score:.3f}", one.passage.heading, one.passage.id)
    header = "".join(f"<span>{as_text(str(name))}</span>" for name in names if name)
    return (
        f'<article class="{"" if one.kept else "dropped"}" data-bar="{one.bar}">'
        f'<header><b class="verdict">{"kept" if one.kept else "dropped"}</b>{header}</header>'
        f'<p class="body">{"".join(_body(one))}</p></article>'
    )


def _body(one: Card) -> Iterator[str]:
    """The whole text, with what pruning removes struck out. An unlikely document's colours are faint."""
    text, edges = one.passage.text, [edge for span in one.spans for edge in span]
    scale = max(one.score or 0, 0.1) / (max(one.weights, default=0) or 1)
    heat = [0, *(round(_LEVELS * math.sqrt(weight * scale)) for weight in one.weights)]
    pieces = pairwise(sorted({0, *one.starts, *edges, len(text)}))
    for stays, some in groupby(pieces, lambda piece: not edges or bisect_right(edges, piece[0]) % 2):
        parts = []
        for level, run in groupby(some, lambda piece: heat[bisect_right(one.starts, piece[0])]):
            shown = "".join(text[start:end] for start, end in run)
            words = shown.rstrip()
            marked = f'<mark style="--heat:{level}">{as_text(words)}</mark>{as_text(shown[len(words) :])}'
            parts.append(marked if level else as_text(shown))
        yield "".join(parts) if stays else f"<del>{''.join(parts)}</del>"
