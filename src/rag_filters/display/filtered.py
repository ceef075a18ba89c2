"""A result as HTML: an overview of the verdicts, a slider for the threshold, and each document's attention."""

import json
import math
import zlib
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

from rag_filters.display.pages import as_text, view
from rag_filters.passages import Passage

# Whether a document is kept, and why.
State = tuple[bool, str]
# Each document's state at a threshold.
Reselect = Callable[[float], Sequence[State]]

# With more distinct scores than this the slider moves in steps, so that time and size stay linear.
_MAX_STOPS = 50
_CAVEAT = "The slider ignores the answerability, and what is struck out does not follow it."

# One script serves both the slider and the Reset button, which restores the original verdicts.
_SCRIPT = """
const view = this.closest('.rag-filters'), slider = view.querySelector('input'), moved = this === slider;
const {states, own, stops} = slider.parsed ??= JSON.parse(slider.dataset.stops);
if (!moved) slider.value = slider.defaultValue;
const threshold = Number(moved ? slider.value : slider.defaultValue);
const shown = moved ? stops.find(([stop]) => stop >= threshold)[1] : own;
for (const items of [view.querySelectorAll('article'), view.querySelectorAll('.overview li')]) {
  items.forEach((item, at) => {
    const [kept, reason] = states[shown[at]];
    item.classList.toggle('dropped', !kept);
    item.querySelector('b').textContent = kept ? 'kept' : 'dropped';
    item.querySelector('.reason').textContent = reason;
  });
}
view.querySelectorAll('.tally > span').forEach((item, state) => {
  const count = shown.filter(one => one === state).length;
  item.hidden = !count;
  item.firstChild.textContent = count;
});
view.querySelector('output').textContent = threshold.toFixed(3);
view.querySelector('.count').textContent = shown.filter(one => states[one][0]).length;
view.querySelector('.moved').hidden = !moved;
"""

_HEAT_LEVELS = 8
_PREVIEW_CHARACTERS = 70


def slider_html(
    threshold: float, original: Sequence[State], scores: Iterable[float], reselect: Reselect
) -> tuple[str, list[State]]:
    """The slider, and every state that a document can take as it moves."""
    thresholds, step = sorted({*scores, 1.0}), "any"
    if len(thresholds) > _MAX_STOPS:
        thresholds, step = [stop / _MAX_STOPS for stop in range(_MAX_STOPS + 1)], str(1 / _MAX_STOPS)
    lists = [original, *map(reselect, thresholds)]
    states = sorted(set().union(*lists), key=lambda state: (not state[0], state[1]))
    numbers = {state: number for number, state in enumerate(states)}
    first, *others = ([numbers[state] for state in row] for row in lists)
    stops = {"states": states, "own": first, "stops": list(zip(thresholds, others, strict=True))}
    html = (
        f'<div class="controls"><label>Threshold <input type="range" min="0" max="1" step="{step}" value="{threshold}" '
        f'autocomplete="off" data-stops="{as_text(json.dumps(stops, separators=(",", ":")))}" '
        f'oninput="{as_text(_SCRIPT)}"><output>{threshold:.3f}</output></label>'
        "<span>Stronger <mark>colour</mark>, more attention</span>"
        f'<small class="moved" hidden>{_CAVEAT} <button onclick="{as_text(_SCRIPT)}">Reset</button></small></div>'
    )
    return html, states


@dataclass(frozen=True)
class Card:
    """One document of the view.

    Attributes:
        passage: The input.
        score: None if it is unscored.
        kept: Its verdict.
        reason: The reason for the verdict.
        spans: The parts of the text that pruning keeps. If empty, the whole text is kept.
        starts: Where each word starts.
        weights: Each word's attention.
    """

    passage: Passage
    score: float | None
    kept: bool
    reason: str
    spans: Sequence[tuple[int, int]]
    starts: Sequence[int]
    weights: Sequence[float]


def result_html(cards: Sequence[Card], threshold: float, reselect: Reselect, answerability: float | None) -> str:
    """The view of some documents, best first."""
    original, scores = [(c.kept, c.reason) for c in cards], [c.score for c in cards if c.score is not None]
    slider, states = slider_html(threshold, original, scores, reselect)
    # Anchors must differ between results, since one notebook may show many.
    prefix = zlib.crc32(repr((threshold, scores, original)).encode())
    anchors = [f"document-{prefix:x}-{rank}" for rank in range(len(cards))]
    overview = f'<ol class="overview">{"".join(map(_overview_row, cards, anchors))}</ol>'
    return view(_headline(original, states, answerability) + overview + slider + "".join(map(_article, cards, anchors)))


def _headline(shown: Sequence[State], states: Sequence[State], answerability: float | None) -> str:
    counts = Counter(shown)
    tally = "".join(
        f'<span class="{_classes(kept)}"{"" if counts[kept, reason] else " hidden"}>'
        f"<b>{counts[kept, reason]}</b> {reason}</span>"
        for kept, reason in states
    )
    chance = "" if answerability is None else f"<span>Answerability <b>{answerability:.3f}</b></span>"
    if counts[False, "no_answer"]:
        chance += "<span>That is too low: nothing here seems to answer the query.</span>"
    return (
        f'<div class="controls"><span>Kept <b class="count">{sum(kept for kept, _ in shown)}</b> of {len(shown)}</span>'
        f'<span class="tally">{tally}</span>{chance}</div>'
    )


def _overview_row(card: Card, anchor: str) -> str:
    name = ": ".join(filter(None, (card.passage.heading, card.passage.text)))
    preview = " ".join(name.split(maxsplit=_PREVIEW_CHARACTERS))
    preview = preview if len(preview) <= _PREVIEW_CHARACTERS else f"{preview[:_PREVIEW_CHARACTERS]}\u2026"
    return (
        f'<li class="{_classes(card.kept)}"><b>{_verdict(card)}</b><span class="reason">{card.reason}</span>'
        f'<span class="score" style="--score:{card.score or 0:.0%}">{_score(card)}</span>'
        f'<a href="#{anchor}" dir="auto">{as_text(preview or "(empty)")}</a></li>'
    )


def _article(card: Card, anchor: str) -> str:
    names = ("score " * (card.score is not None) + _score(card), card.passage.heading, card.passage.id)
    header = "".join(f'<span dir="auto">{as_text(str(name))}</span>' for name in names if name)
    return (
        f'<article id="{anchor}" class="{_classes(card.kept)}">'
        f'<header><b class="verdict">{_verdict(card)}</b><span class="reason">{card.reason}</span>{header}</header>'
        f'<p class="body" dir="auto">{"".join(_body(card))}</p></article>'
    )


def _classes(kept: bool) -> str:
    return "" if kept else "dropped"


def _verdict(card: Card) -> str:
    return "kept" if card.kept else "dropped"


def _score(card: Card) -> str:
    return "unscored" if card.score is None else f"{card.score:.3f}"


def _body(card: Card) -> Iterator[str]:
    """Yield the text as HTML, coloured by attention, with pruned parts struck out. A low score makes colours faint."""
    text, edges = card.passage.text, [edge for span in card.spans for edge in span]
    scale = max(card.score or 0, 0.1) / (max(card.weights, default=0) or 1)
    heat = [0, *(round(_HEAT_LEVELS * math.sqrt(weight * scale)) for weight in card.weights)]
    pieces = pairwise(sorted({0, *card.starts, *edges, len(text)}))
    for is_kept, group in groupby(pieces, lambda piece: not edges or bisect_right(edges, piece[0]) % 2):
        parts = []
        for level, run in groupby(group, lambda piece: heat[bisect_right(card.starts, piece[0])]):
            shown = "".join(text[start:end] for start, end in run)
            words = shown.rstrip()
            marked = f'<mark style="--heat:{level}">{as_text(words)}</mark>{as_text(shown[len(words) :])}'
            parts.append(marked if level else as_text(shown))
        yield "".join(parts) if is_kept else f"<del>{''.join(parts)}</del>"
