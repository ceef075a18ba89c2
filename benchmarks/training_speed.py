"""Time a forward and a backward pass through a recipe's encoder on one core, with our LoRA layers and with PEFT's.

Both adapt the same layers at the same rank, and neither skips a window's backward pass.
"""

import argparse
from collections.abc import Callable
from pathlib import Path
from statistics import median

import torch
from latency import Requests, hardware, interleaved
from peft import LoraConfig, get_peft_model
from reporting import table
from transformers import T5EncoderModel

from rag_filters.data.examples import Example
from rag_filters.filtering.stored import StoredFilter
from rag_filters.filtering.windows import Window
from rag_filters.models.devices import fastest_float
from rag_filters.models.hub import Hub
from rag_filters.passages import Passage
from rag_filters_training.common.recipes import read_recipe
from rag_filters_training.filter.lists import TrainingList
from rag_filters_training.filter.marked import MarkedExample
from rag_filters_training.filter.recipe import FilterRecipe
from rag_filters_training.filter.train import FilterLearner, ListReader

CPU = torch.device("cpu")
DOCUMENTS, TOKENS = 4, 160


def with_peft(stock: StoredFilter, recipe: FilterRecipe) -> Callable[[list[Window]], None]:
    """The encoder of transformers, in the processor's fastest float format. Windows go singly, with no padding."""
    model = T5EncoderModel.from_pretrained(stock.base_folder)
    layers = list(range(recipe.frozen_layers, model.config.num_layers))
    modules = ["q", "k", "v", "o", "wi_0", "wi_1", "wo"]
    model = get_peft_model(model, LoraConfig(r=recipe.rank, target_modules=modules, layers_to_transform=layers)).eval()

    def step(windows: list[Window]) -> None:
        with torch.autocast("cpu", enabled=fastest_float(CPU) == torch.bfloat16):
            states = [model(torch.tensor([window.ids])).last_hidden_state[0] for window in windows]
        torch.cat(states).sum().backward()

    return step


def main() -> None:
    """Run the benchmark."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--recipe", default="base", help="of a Flan-T5 filter")
    parser.add_argument("--lists", type=int, default=10)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    recipe = read_recipe(arguments.recipe, "build", FilterRecipe.parse)
    stock, request = StoredFilter.open(recipe.model, Hub(), recipe.revision), Requests(arguments.data)
    requests = (request(DOCUMENTS, TOKENS) for _ in range(arguments.lists + 1))
    examples = [Example(query, tuple(map(Passage, texts)), (False,) * DOCUMENTS) for query, texts in requests]
    reader = ListReader(stock, CPU)
    learner = FilterLearner(stock, reader, recipe, [TrainingList(MarkedExample.of(examples[0]), recipe.sources[0])])
    calls = {
        "Ours": lambda windows: torch.cat(learner.window_states(windows)).sum().backward(),
        "PEFT": with_peft(stock, recipe),
    }
    first, *rest = ((reader.cut(example)[0],) for example in examples)
    interleaved(calls, [first])
    times = {name: median(seconds) for name, seconds in interleaved(calls, rest).items()}
    rows = ([name, f"{1000 * seconds:,.0f}", f"{seconds / times['Ours']:.2f}"] for name, seconds in times.items())
    table(f"{DOCUMENTS} x {TOKENS} tokens on {hardware()}", ["LoRA", "Median (ms)", "Times ours"], rows)


if __name__ == "__main__":
    main()
