"""Measure H-QFS on questions of fact: whether the answer is in the response, and when it declines."""

from collections.abc import Sequence
from statistics import fmean

from peers import best_within, cross_encoder_scores
from reporting import cell, data_parser, mean_cell, remembered, table
from short_answers import Question, holds, read_questions
from summaries import System

from rag_filters.summarizing.hqfs.queries import Query
from rag_filters.summarizing.results import Options
from rag_filters_training.common.tasks import Task


def as_task(question: Question) -> Task:
    """The question with its whole retrieved list."""
    return Task(question.example.passages, Query(question.example.query), ())


def peer_text(task: Task, scores: Sequence[float], words: int) -> str:
    """The cross-encoder's best sentences, cut at so many words. It always gets its whole first sentence."""
    texts = [one.verbatim for one in task.sentences]
    best = sorted(best_within(scores, lambda i: len(texts[i].split()), max(words, 1)), key=lambda i: -scores[i])
    return " ".join(" ".join(texts[i] for i in best).split()[: max(words, len(texts[best[0]].split()))])


def main() -> None:
    """Run the benchmark."""
    parser = data_parser(__doc__)
    parser.add_argument("--model", default="base")
    arguments = parser.parse_args()
    system, rows = System(arguments.model, arguments.cache), []

    def peer_scores(task: Task) -> list[float]:
        texts = [f"{one.heading}: {one.text}" if one.heading else one.text for one in task.sentences]
        return remembered(arguments.cache, ("titled", task), lambda: cross_encoder_scores(task.query.text, texts))

    for name in ("nq", "covidqa", "nomiracl"):
        questions = read_questions(arguments.data / f"relevance/test/{name}.jsonl.gz")[: arguments.queries]
        tasks = list(map(as_task, questions))
        for mode in ("abstractive", "extractive"):
            ours = [system.text(task, Options(mode)) for task in tasks]
            sizes = [len(text.split()) for text in ours]
            found = ["-", "-"]
            if name != "nomiracl":
                theirs = [peer_text(task, peer_scores(task), size) for task, size in zip(tasks, sizes, strict=True)]
                found = [
                    f"{mean_cell(list(map(holds, texts, questions)))}, {fmean(len(t.split()) for t in texts):.0f} words"
                    for texts in (ours, theirs)
                ]
            rows.append([name, mode, *found, cell(fmean(not size for size in sizes))])
    table("Facts", ["Set", "Mode", "Holds the answer", "The cross-encoder's sentences", "Not answered"], rows)


if __name__ == "__main__":
    main()
