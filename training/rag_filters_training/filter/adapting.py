"""Adapting a trained filter's head to a user's own examples."""

from collections.abc import Sequence
from dataclasses import replace
from random import Random

import torch

from rag_filters.data.examples import Example
from rag_filters.evaluation.report import Figures
from rag_filters.filtering.calibration import check_enough
from rag_filters.filtering.head import AttentionHead
from rag_filters.filtering.older_heads import load_head
from rag_filters.filtering.scoring import answerability
from rag_filters.filtering.stored import StoredFilter
from rag_filters_training.common.trainer import schedule
from rag_filters_training.common.workers import Track, each
from rag_filters_training.filter.evaluate import ListScores, calibrations, figures_at
from rag_filters_training.filter.lists import TrainingList
from rag_filters_training.filter.marked import MarkedExample
from rag_filters_training.filter.recipe import AdaptRecipe, ListSource
from rag_filters_training.filter.train import EncodedList, ListReader, best_windows, dropped_out, list_loss

_FOLDS, _WARM_UP_STEPS = 5, 20
_SCORE_WEIGHTS = ("text_probes", "query_probes", "query_values", "head_weights", "match_weights", "bias")


def adapt_filter(
    stored: StoredFilter, examples: Sequence[Example], recipe: AdaptRecipe, device: torch.device, track: Track
) -> tuple[StoredFilter, dict[str, Figures]]:
    """Fine-tune the head, and calibrate it on scores from five folds of held-out queries.

    Returns:
        The adapted filter, and the held-out figures "before" and "after". Unless AUROC rises, the filter keeps the
        head that it had, and is only calibrated.
    """
    if (settings := stored.query) is None:
        raise ValueError("This model has no trained head to adapt. Start from 'base' or 'small'.")
    check_enough(sum(any(example.relevant) for example in examples), recipe.recall)
    reader, source, penalty = ListReader(stored, device), ListSource("examples", len(examples)), settings.window_penalty
    lists = reader.scorable([TrainingList(MarkedExample.of(example), source) for example in examples])
    if all(all(drawn.example.relevant) for drawn in lists):
        raise ValueError("Every document is marked relevant. Adapting needs irrelevant ones too.")
    queries = list(dict.fromkeys(drawn.example.query for drawn in lists))
    if len(queries) < _FOLDS:
        raise ValueError(f"Adapting needs at least {_FOLDS} different queries, and the examples have {len(queries)}.")
    start = load_head(stored.head).to(device)
    encoded = each(lambda drawn: halved(reader.read(drawn, start)), lists, device, track, "Encoding")

    folds = {query: number % _FOLDS for number, query in enumerate(Random(recipe.seed).sample(queries, len(queries)))}
    rows: dict[str, list[ListScores]] = {"before": [score(start, item, penalty) for item in encoded], "after": []}
    for fold in track(range(_FOLDS), "Holding out each fold"):
        head = fit_head(start, [item for item in encoded if folds[item.drawn.example.query] != fold], recipe, penalty)
        rows["after"] += [score(head, item, penalty) for item in encoded if folds[item.drawn.example.query] == fold]
    fitted = {
        name: calibrations(group, settings, recipe.recall, stored.rule("relative")) for name, group in rows.items()
    }
    report = {name: figures_at(group, settings, fitted[name]) for name, group in rows.items()}
    if (report["after"]["auroc"] or 0) <= (report["before"]["auroc"] or 0):
        return replace(stored, calibrations={**stored.calibrations, **fitted["before"]}), report
    adapted = fit_head(start, encoded, recipe, penalty).cpu().to_bytes()
    return replace(stored, head=adapted, calibrations={**stored.calibrations, **fitted["after"]}), report


def halved(item: EncodedList) -> EncodedList:
    """A list with its states in float16, to save memory."""
    return replace(item, windows=replace(item.windows, text=item.windows.text.half(), query=item.windows.query.half()))


def fit_head(start: AttentionHead, lists: Sequence[EncodedList], recipe: AdaptRecipe, penalty: float) -> AttentionHead:
    """Copy a head, and train only the weights that produce its score."""
    head, random = type(start)({name: w.clone() for name, w in start.state_dict().items()}), Random(recipe.seed)
    optimizer = torch.optim.AdamW(map(head.get_parameter, _SCORE_WEIGHTS), weight_decay=0)
    order = [item for _ in range(recipe.epochs) for item in random.sample(lists, len(lists))]
    for batch, rate in schedule(order, (recipe.learning_rate, 0), recipe.batch_lists, _WARM_UP_STEPS):
        optimizer.zero_grad()
        for item in batch:
            logits = head(dropped_out(item.windows, recipe.dropout, random.getrandbits(32)))
            (list_loss(best_windows(logits, item.counts, penalty), item.drawn) / len(batch)).backward()
        optimizer.param_groups[0]["lr"] = rate
        optimizer.step()
    return head


@torch.no_grad()
def score(head: AttentionHead, item: EncodedList, penalty: float) -> ListScores:
    """A head's raw scores and answerability for a list."""
    logits = head(windows := replace(item.windows, text=item.windows.text.float(), query=item.windows.query.float()))
    answers = head.answers(windows, logits)
    chance = answerability(() if answers is None else best_windows(answers, item.counts, penalty).tolist())
    return ListScores(item.drawn.example, best_windows(logits, item.counts, penalty).tolist(), chance)
