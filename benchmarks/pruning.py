"""Measure what pruning removes and which answers survive it, beside the cross-encoder at the same budget."""

from collections.abc import Sequence

from peers import best_within, cross_encoder_scores
from reporting import cell, data_parser, mean_cell, table
from short_answers import Question, holds, read_questions

from rag_filters import CrossAttentionFilter, ScoredPassage
from rag_filters.text.segments import split

SETS = ("nq", "hotpotqa", "covidqa", "tatqa")


def peer_text(query: str, kept: Sequence[ScoredPassage], characters: int) -> str:
    """The cross-encoder's best sentences from all of the kept documents. It reads their titles too."""
    parts = [(one.passage, one.passage.text[s.start : s.end]) for one in kept for s in split(one.passage.text)]
    scores = cross_encoder_scores(query, [f"{p.heading}: {text}" if p.heading else text for p, text in parts])
    return " ".join(parts[i][1] for i in best_within(scores, lambda i: len(parts[i][1]), characters))


def measure(loaded: CrossAttentionFilter, questions: Sequence[Question]) -> list[str]:
    """One row of the table."""
    whole, left, ours, theirs = 0, 0, [], []
    for question in questions:
        kept = loaded.filter(question.example.query, question.example.passages, prune=True).kept
        characters = sum(end - start for one in kept for start, end in one.spans)
        whole, left = whole + sum(len(one.passage.text) for one in kept), left + characters
        if any(holds(one.passage.text, question) for one in kept):
            ours.append(any(holds(one.text, question) for one in kept))
            theirs.append(holds(peer_text(question.example.query, kept, characters), question))
    return [str(len(ours)), cell(1 - left / whole), mean_cell(ours), mean_cell(theirs)]


def main() -> None:
    """Run the benchmark."""
    parser = data_parser(__doc__)
    parser.add_argument("--model", default="base")
    parser.add_argument("--dtype", help="default: by the hardware")
    arguments = parser.parse_args()
    loaded = CrossAttentionFilter.from_pretrained(arguments.model, dtype=arguments.dtype)
    sets = {name: read_questions(arguments.data / f"relevance/test/{name}.jsonl.gz") for name in SETS}
    rows = ([name, *measure(loaded, questions[: arguments.queries])] for name, questions in sets.items())
    table("Pruning", ["Set", "Answers after filtering", "Text removed", "Answers left", "With the cross-encoder"], rows)


if __name__ == "__main__":
    main()
