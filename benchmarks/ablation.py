"""Refit a built filter's head with and without each part, and try heads that let a window stop at a middle layer.

The encoder stays as it was trained. Each head is fitted on a share of the recipe's lists, and scored on its validation.
"""

import argparse
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import torch
from reporting import cell, table

from rag_filters.evaluation.report import auroc
from rag_filters.filtering.head import AttentionHead, HeadInput
from rag_filters.filtering.older_heads import MatchingHead
from rag_filters.filtering.scoring import focused_scores
from rag_filters.filtering.stored import StoredFilter
from rag_filters.models.hub import Hub
from rag_filters_training.common.recipes import read_recipe
from rag_filters_training.common.workers import each, silently
from rag_filters_training.filter.adapting import fit_head, halved
from rag_filters_training.filter.lists import TrainingList, draw_lists
from rag_filters_training.filter.recipe import AdaptRecipe, FilterRecipe
from rag_filters_training.filter.sources import Data
from rag_filters_training.filter.train import EncodedList, ListReader, best_windows

CPU = torch.device("cpu")
FITTING = AdaptRecipe(epochs=4, batch_lists=8, learning_rate=1e-3, dropout=0.3)
OVERLAP, MOST_LOST = 5, 0.003
Change = Callable[[HeadInput], HeadInput]


def matching(features: slice) -> Change:
    """Show only some of the older heads' features: five of word overlap, and then two of state matching."""
    return lambda seen: replace(seen, matches=seen.matches[:, features])


def blank(part: str) -> Change:
    """Hide the document's states or the query's."""
    return lambda seen: replace(seen, **{part: torch.zeros_like(getattr(seen, part))}, matches=seen.matches[:, :0])


HEADS: dict[str, Change] = {
    "As built": matching(slice(0)),
    "No attention over the document": blank("text"),
    "No attention over the query": blank("query"),
    "With word overlap": matching(slice(OVERLAP)),
    "With state matching": matching(slice(OVERLAP, None)),
}


def encoded(
    reader: ListReader, lists: Sequence[TrainingList], readers: Sequence[MatchingHead]
) -> list[list[EncodedList]]:
    """The lists as a head on each of the layers sees them."""

    def read(one: TrainingList) -> list[EncodedList]:
        windows, counts = reader.cut(one.example)
        layers = zip(readers, reader.states(windows)[0], strict=True)
        return [halved(EncodedList(one, head.read(windows, [x], reader.tokenizer), counts)) for head, x in layers]

    return list(map(list, zip(*each(read, reader.scorable(lists), CPU, silently, ""), strict=True)))


@torch.no_grad()
def logits(head: AttentionHead, one: EncodedList, change: Change) -> torch.Tensor:
    """One for each window."""
    return head(change(replace(one.windows, text=one.windows.text.float(), query=one.windows.query.float())))


def fitted(lists: Sequence[EncodedList], start: AttentionHead, change: Change) -> AttentionHead:
    """A new head."""
    features = change(lists[0].windows).matches.shape[1]
    start = AttentionHead(start.state_dict() | {"match_weights": torch.zeros(features)})
    return fit_head(start, [replace(one, windows=change(one.windows)) for one in lists], FITTING, 0.5)


def main() -> None:
    """Run the ablation."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--cache", type=Path, required=True, help="for the manuals")
    parser.add_argument("--model", default="base")
    parser.add_argument("--recipe", default="base")
    parser.add_argument("--share", type=float, default=0.04, help="of the recipe's lists")
    arguments = parser.parse_args()
    recipe = replace(read_recipe(arguments.recipe, "build", FilterRecipe.parse), share=arguments.share)
    reader, data = ListReader(StoredFilter.open(arguments.model, Hub()), CPU), Data(arguments.data, arguments.cache)
    depth = reader.encoder.depth
    reader.settings = settings = replace(reader.settings, layers=[depth // 2, 3 * depth // 4, depth])
    lists = draw_lists(recipe.scaled_sources, data)
    sample = zip(*(reader.states(reader.cut(one.example)[0])[0] for one in lists[::30]), strict=True)
    torch.manual_seed(0)
    starts = [AttentionHead.initial(x.mean(0)[None], x.std(0)[None], recipe.probes) for x in map(torch.cat, sample)]
    readers = [MatchingHead(start.state_dict()) for start in starts]
    train = encoded(reader, lists, readers)
    held = [encoded(reader, draw_lists(own, data)[:70], readers) for own in recipe.validation.values()]

    def mean_auroc(found: Sequence[Sequence[torch.Tensor]]) -> float:
        means = []
        for (*_, own), rows in zip(held, found, strict=True):
            raw = (best_windows(row, one.counts, 0.5).tolist() for row, one in zip(rows, own, strict=True))
            scores = [score for row in raw for score in focused_scores(row, settings, relative=True)]
            means.append(auroc(scores, [label for one in own for label in one.drawn.example.relevant]))
        return fmean(means)

    def scored(layer: int, change: Change) -> list[list[torch.Tensor]]:
        head = fitted(train[layer], starts[layer], change)
        return [[logits(head, one, change) for one in domain[layer]] for domain in held]

    found = {name: scored(-1, change) for name, change in HEADS.items()}
    table("Ablation", ["Head", "AUROC"], [[name, cell(mean_auroc(own))] for name, own in found.items()])
    rows, whole = [], found["As built"]
    sizes = torch.tensor([n for domain in held for one in domain[-1] for n in one.windows.text_packing.lengths])
    for at, layer in enumerate(settings.layers[:-1]):
        early, saved = scored(at, HEADS["As built"]), 0.0
        flat = torch.cat([row for domain in early for row in domain])
        for bar in flat.quantile(torch.linspace(0.02, 0.9, 45)):
            mixed = [
                [a.where(a < bar, b) for a, b in zip(*pair, strict=True)] for pair in zip(early, whole, strict=True)
            ]
            if mean_auroc(mixed) >= mean_auroc(whole) - MOST_LOST:
                saved = float(sizes[flat < bar].sum() / sizes.sum()) * (1 - layer / depth)
        rows.append([f"{layer} of {depth}", cell(mean_auroc(early)), cell(saved)])
    table("Stopping early", ["Layer", "Its head's AUROC", "Encoder work saved for 0.3 AUROC"], rows)


if __name__ == "__main__":
    main()
