"""Time H-QFS on ten passages of 200 words, beside the cross-encoder on their sentences and stock bart-large-cnn."""

import resource
from functools import partial
from statistics import median

from latency import hardware, interleaved
from peers import bart_summary, cross_encoder_scores
from reporting import data_parser, table
from summaries import sampled

from rag_filters import HQFSSummarizer
from rag_filters.segments import split


def main() -> None:
    """Run the benchmark."""
    parser = data_parser(__doc__)
    parser.set_defaults(queries=8)
    arguments = parser.parse_args()
    requests = []
    for task in sampled(arguments.data, "squality", "test", arguments.queries):
        words = task.passages[0].text.split()
        requests.append(([" ".join(words[at : at + 200]) for at in range(0, 2000, 200)], task.query.text))
    summarizer = HQFSSummarizer.from_pretrained()
    summarizer.summarize(requests[0][0])
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    answered = [request for request in requests if summarizer.summarize(*request, mode="extractive").answered]
    calls = {
        "Extractive": partial(summarizer.summarize, mode="extractive"),
        "Cross-encoder": lambda texts, q: cross_encoder_scores(
            q, [t[s.start : s.end] for t in texts for s in split(t)]
        ),
        "Abstractive": summarizer.summarize,
        "bart-large-cnn": lambda texts, _: bart_summary(" ".join(texts)),
    }
    times = interleaved(calls, [answered[0], *answered])
    rows = ([name, f"{1000 * median(seconds[1:]):,.0f}"] for name, seconds in times.items())
    table(f"{len(answered)} queries that get an answer, on {hardware()}", ["", "Median (ms)"], rows)
    print(f"Peak memory after one abstractive answer, before any peer had loaded: {peak:,.0f} MiB")


if __name__ == "__main__":
    main()
