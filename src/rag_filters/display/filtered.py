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
_MOST_STOPS = 50
_CAVEAT = "The slider ignores the answerability, and what is struck out does not follow it."

# One script serves the slider, and the button that brings back the call's own verdicts.
_SHOW = """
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

_LEVELS = 8
_PREVIEW_CHARACTERS = 70


def slider_html(
    threshold: float, own: Sequence[State], scores: Iterable[float], reselect: Reselect
) -> tuple[str, list[State]]:
    """The slider, and every state that a document can come to."""
    thresholds, step = sorted({*scores, 1.0}), "any"
    if len(thresholds) > _MOST_STOPS:
        thresholds, step = [stop / _MOST_STOPS for stop in range(_MOST_STOPS + 1)], str(1 / _MOST_STOPS)
    lists = [own, *map(reselect, thresholds)]
    states = sorted(set().union(*lists), key=lambda state: (not state[0], state[1]))
    numbers = {state: number for number, state in enumerate(states)}
    first, *others = ([numbers[state] for state in one] for one in lists)
    stops = {"states": states, "own": first, "stops": list(zip(thresholds, others, strict=True))}
    html = (
        f'<div class="controls"><label>Threshold <input type="range" min="0" max="1" step="{step}" value="{threshold}" '
        f'autocomplete="off" data-stops="{as_text(json.dumps(stops, separators=(",", ":")))}" '
        f'oninput="{as_text(_SHOW)}"><output>{threshold:.3f}</output></label>'
        "<span>Stronger <mark>colour</mark>, more attention</span>"
        f'<small class="moved" hidden>{_CAVEAT} <button onclick="{as_text(_SHOW)}">Reset</button></small></div>'
    )
    return html, states


@dataclass(frozen=True)
class Card:
    """One document of the view.

    Attributes:
        passage: The input.
        score: None if it is unscored.
        kept: Its verdict.
        reason: Why.
        spans: What pruning leaves. With none, all of it.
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
    own, scores = [(one.kept, one.reason) for one in cards], [one.score for one in cards if one.score is not None]
    slider, states = slider_html(threshold, own, scores, reselect)
    # One notebook may show many results.
    prefix = zlib.crc32(repr((threshold, scores, own)).encode())
    anchors = [f"document-{prefix:x}-{rank}" for rank in range(len(cards))]
    overview = f'<ol class="overview">{"".join(map(_row, cards, anchors))}</ol>'
    return view(_headline(own, states, answerability) + overview + slider + "".join(map(_card, cards, anchors)))


def _headline(own: Sequence[State], states: Sequence[State], answerability: float | None) -> str:
    counts = Counter(own)
    tally = "".join(
        f'<span class="{_classes(kept)}"{"" if counts[kept, why] else " hidden"}>'
        f"<b>{counts[kept, why]}</b> {why}</span>"
        for kept, why in states
    )
    chance = "" if answerability is None else f"<span>Answerability <b>{answerability:.3f}</b></span>"
    if counts[False, "no_answer"]:
        chance += "<span>That is too low: nothing here seems to answer the query.</span>"
    return (
        f'<div class="controls"><span>Kept <b class="count">{sum(kept for kept, _ in own)}</b> of {len(own)}</span>'
        f'<span class="tally">{tally}</span>{chance}</div>'
    )


def _row(one: Card, anchor: str) -> str:
    name = ": ".join(filter(None, (one.passage.heading, one.passage.text)))
    preview = " ".join(name.split(maxsplit=_PREVIEW_CHARACTERS))
    preview = preview if len(preview) <= _PREVIEW_CHARACTERS else f"{preview[:_PREVIEW_CHARACTERS]}\u2026"
    return (
        f'<li class="{_classes(one.kept)}"><b>{_verdict(one)}</b><span class="reason">{one.reason}</span>'
        f'<span class="score" style="--score:{one.score or 0:.0%}">{_score(one)}</span>'
        f'<a href="#{anchor}" dir="auto">{as_text(preview or "(empty)")}</a></li>'
    )


def _card(one: Card, anchor: str) -> str:
    names = ("score " * (one.score is not None) + _score(one), one.passage.heading, one.passage.id)
    header = "".join(f'<span dir="auto">{as_text(str(name))}</span>' for name in names if name)
    return (
        f'<article id="{anchor}" class="{_classes(one.kept)}">'
        f'<header><b class="verdict">{_verdict(one)}</b><span class="reason">{one.reason}</span>{header}</header>'
        f'<p class="body" dir="auto">{"".join(_body(one))}</p></article>'
    )


def _classes(kept: bool) -> str:
    return "" if kept else "dropped"


def _verdict(one: Card) -> str:
    return "kept" if one.kept else "dropped"


def _score(one: Card) -> str:
    return "unscored" if one.score is None else f"{one.score:.3f}"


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
