"""A threshold slider. The verdicts at each of its stops are worked out here, so the page holds no rule of its own."""

import json
from collections.abc import Callable, Iterable, Sequence

from rag_filters.display.pages import as_text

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
