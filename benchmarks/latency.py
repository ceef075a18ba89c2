"""Time the filters beside the cross-encoder and the paper's method, on real passages. Run it on an idle Linux host.

Contenders take turns, so that a busy moment slows them all. Memory and cold start come from a new process for each.
"""

import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from random import Random
from statistics import fmean, median

import numpy as np
import torch
from contenders import CONTENDERS, PAPER, PEER, export_onnx
from matplotlib.figure import Figure
from relevance import UNSEEN, run_filter, run_peer
from reporting import cell, data_parser, table

from rag_filters.data.examples import read_examples
from rag_filters.evaluation.report import figures
from rag_filters.models.hub import Hub
from rag_filters.models.tokenizer import Tokenizer

# Runs for each (documents, tokens). The slower contenders are timed on the first shape only.
SHAPES = {(10, 160): 10, (10, 900): 3, (100, 160): 1}
FIRST, *_, LARGEST = SHAPES
ON_EVERY_SHAPE = list(CONTENDERS)[:4]

_CHILD = """
import json, re, sys, time
start = time.perf_counter()
from contenders import CONTENDERS
score = CONTENDERS[sys.argv[1]]()
for query, texts in json.load(open(sys.argv[2])):
    score(query, texts)
    status = open("/proc/self/status").read()
    print(time.perf_counter() - start, *(re.search(key + r":\\s+(\\d+)", status)[1] for key in ("VmHWM", "VmRSS")))
    start = time.perf_counter()
"""

Request = tuple[str, list[str]]


class Requests:
    """Real queries, and distinct passages cut to a number of Flan-T5's tokens."""

    def __init__(self, data: Path) -> None:
        """Read the articles of one set."""
        self._examples = read_examples(data / "relevance/test/covidqa.jsonl.gz")
        self._tokenizer = Tokenizer.load(Hub().fetch("google/flan-t5-small"))
        texts = dict.fromkeys(passage.text for example in self._examples for passage in example.passages)
        self._tokens = [token for text in texts for token in self._tokenizer.encode(text)]
        self._random = Random(0)

    def __call__(self, documents: int, tokens: int) -> Request:
        """A new request."""
        starts = self._random.sample(range(len(self._tokens) - tokens), documents)
        texts = [self._tokenizer.decode(self._tokens[start : start + tokens]) for start in starts]
        return self._random.choice(self._examples).query, texts


def interleaved(calls: Mapping[str, Callable[..., object]], requests: Sequence[tuple]) -> dict[str, list[float]]:
    """The seconds that each call takes on each request."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for request in requests:
        for name, call in calls.items():
            time.sleep(0.1)  # Worker threads spin for a while after their last task.
            start = time.perf_counter()
            call(*request)
            times[name].append(time.perf_counter() - start)
    return times


def in_new_process(name: str, requests: Sequence[Request]) -> list[list[float]]:
    """After each request: its seconds, and the peak and present memory in KiB. The first includes the start."""
    with tempfile.NamedTemporaryFile("w") as file:
        json.dump(requests, file)
        file.flush()
        output = subprocess.check_output([sys.executable, "-c", _CHILD, name, file.name], cwd=Path(__file__).parent)
    return [list(map(float, line.split())) for line in output.splitlines()]


def qualities(data: Path, queries: int, cache: Path) -> dict[str, float]:
    """Each setting's mean AUROC on the unseen domains."""
    sets = {name: read_examples(data / f"relevance/test/{name}.jsonl.gz")[:queries] for name in UNSEEN}
    runs = {f"`{model}`": run_filter(model, sets, cache) for model in ("small", "base", "large", "multilingual")}
    runs[PEER] = run_peer(sets, cache)
    return {label: fmean(figures(sets[s], run[True][s])["auroc"] for s in sets) for label, run in runs.items()}


def plot(times: Mapping[str, list[float]], quality: Mapping[str, float], path: Path) -> None:
    """Quality against latency."""
    figure = Figure((7, 4), layout="constrained")
    axes = figure.add_subplot(xscale="log", xlabel="Median for 10 x 160 tokens (ms)", ylabel="AUROC, unseen domains")
    for name, auroc in quality.items():
        marker = "s" if "cross" in name else "o"
        axes.plot(1000 * median(times[name]), 100 * auroc, marker, markersize=9, label=name.replace("`", ""))
    axes.xaxis.set_major_formatter("{x:.0f}")
    axes.grid(alpha=0.3, which="both")
    axes.legend(loc="lower right")
    figure.savefig(path, dpi=110)


def hardware() -> str:
    """The processor, and the instructions that decide the speed."""
    about = Path("/proc/cpuinfo").read_text()
    flags = [flag for flag in ("avx2", "avx512_vnni", "avx512_bf16", "amx_bf16") if flag in about]
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else re.search(r"model name\s*: (.*)", about)[1]
    return f"{device} ({', '.join(flags)}), {torch.get_num_threads()} threads, torch {torch.__version__}"


def spread(seconds: Sequence[float]) -> str:
    """The median and the 95th percentile, in milliseconds."""
    return " / ".join(f"{1000 * value:,.0f}" for value in np.percentile(seconds, (50, 95)))


def print_first(times: Mapping[str, list[float]], quality: Mapping[str, float]) -> None:
    """The table of the first shape."""
    rows = ([n, spread(t), f"{median(t) / median(times[PEER]):.2f}", cell(quality.get(n))] for n, t in times.items())
    table(f"10 x 160 tokens on {hardware()}", ["", "p50 / p95 (ms)", "Times the cross-encoder", "AUROC"], rows)


def main() -> None:
    """Run the benchmark."""
    parser = data_parser(__doc__)
    parser.add_argument("--plot", type=Path, help="where to draw quality against latency")
    parser.add_argument("--calls", type=int, default=300, help="for the test of resident memory")
    arguments = parser.parse_args()
    arguments.cache.mkdir(parents=True, exist_ok=True)
    quality, request = qualities(arguments.data, arguments.queries, arguments.cache), Requests(arguments.data)
    export_onnx()
    calls = {name: load() for name, load in CONTENDERS.items()}
    interleaved(calls, [request(*FIRST)])
    times = {FIRST: interleaved(calls, [request(*FIRST) for _ in range(SHAPES[FIRST])])}
    calls = {name: calls[name] for name in ON_EVERY_SHAPE}
    times |= {s: interleaved(calls, [request(*s) for _ in range(SHAPES[s])]) for s in list(SHAPES)[1:-1]}

    first = times[FIRST]
    print_first(first, quality)
    print(f"{PAPER} takes {median(first[PAPER]) / median(first['`base`']):.1f} times as long as `base`.\n")
    if arguments.plot:
        plot(first, quality, arguments.plot)
    fresh = map(partial(in_new_process, requests=[request(*FIRST), request(*LARGEST)]), calls)
    rows = (
        [
            name,
            *(spread(times[shape][name]) for shape in list(times)[1:]),
            f"{1000 * seconds:,.0f}",
            f"{peak / 1024:,.0f}",
            f"{cold[0]:.1f}",
        ]
        for name, (cold, (seconds, peak, _)) in zip(calls, fresh, strict=True)
    )
    shapes = [f"{documents:,} x {tokens} (ms)" for documents, tokens in list(SHAPES)[1:]]
    table("Larger requests", ["", *shapes, "Peak memory (MiB)", "Cold start (s)"], rows)

    random = Random(0)
    varied = [request(random.randint(1, 3), random.randint(5, 420)) for _ in range(arguments.calls)]
    resident = [f"{row[2] / 1024:,.0f}" for row in in_new_process("`small`", varied)]
    marks = [max(arguments.calls * tenths // 10, 1) for tenths in (1, 2, 4, 6, 8, 10)]
    table("`small`'s resident MiB after so many calls", list(map(str, marks)), [[resident[n - 1] for n in marks]])


if __name__ == "__main__":
    main()
