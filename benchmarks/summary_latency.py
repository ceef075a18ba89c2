"""Time H-QFS on ten passages of 200 words, beside the cross-encoder on their sentences and stock bart-large-cnn.

The filter has read the passages by then, as it has in a pipeline.
"""

import resource
import sys
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median

from latency import hardware, interleaved
from peers import bart_summary, cross_encoder_scores
from reporting import data_parser, table
from summaries import sampled

from rag_filters import HQFSSummarizer
from rag_filters.text.segments import split


def requests(data: Path, summarizer: HQFSSummarizer) -> Iterator[tuple[list[str], str]]:
    """Those that do the whole work: a query with no topic skips the ranker's model, and a refusal the generator."""
    for task in sampled(data, "squality", "test", sys.maxsize):
        words = task.passages[0].text.split()
        texts = [" ".join(words[at : at + 200]) for at in range(0, 2000, 200)]
        if task.query.topic and not task.query.question and summarizer.summarize(texts, task.query.text).answered:
            yield texts, task.query.text


def main() -> None:
    """Run the benchmark."""
    parser = data_parser(__doc__)
    parser.set_defaults(queries=10)
    arguments = parser.parse_args()
    summarizer = HQFSSummarizer.from_pretrained()
    answered = list(islice(requests(arguments.data, summarizer), arguments.queries))
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    calls = {
        "Extractive": partial(summarizer.summarize, mode="extractive"),
        "Cross-encoder": lambda texts, q: cross_encoder_scores(
            q, [t[s.start : s.end] for t in texts for s in split(t)]
        ),
        "Abstractive": partial(summarizer.summarize, mode="abstractive"),
        "bart-large-cnn": lambda texts, _: bart_summary(" ".join(texts)),
    }
    times = interleaved(calls, [answered[0], *answered])
    rows = ([name, *(f"{1000 * of(seconds[1:]):,.0f}" for of in (median, max))] for name, seconds in times.items())
    table(f"{len(answered)} queries that get an answer, on {hardware()}", ["", "Median (ms)", "Slowest"], rows)
    print(f"Peak memory after the abstractive answers, before any peer had loaded: {peak:,.0f} MiB")


if __name__ == "__main__":
    main()
