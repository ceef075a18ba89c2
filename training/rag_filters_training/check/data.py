"""Answers with their unsupported spans, from the public sets and from our model-labelled ones."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from random import Random
from typing import Any

from rag_filters.data.textfiles import json_lines, read_text
from rag_filters.passages import Passage
from rag_filters.text.lines import Span
from rag_filters.text.pages import read_page
from rag_filters.text.segments import split
from rag_filters_training.check.recipe import Stage
from rag_filters_training.labelled.lists import Library

Row = Mapping[str, Any]
TWINS = "Model-labelled twins"

# Each has a pattern to find in a true sentence, and a replacement for the match that makes the sentence false.
CORRUPTIONS: dict[str, tuple[str, Callable[[re.Match[str]], str]]] = {
    "A changed figure": (r"(?<![\w.-])\d+\b(?![.)] )", lambda match: str(int(match[0]) + 1)),
    "A changed flag": (r"(?<![\w-])--[a-z][a-z-]+", lambda match: match[0][1:]),
    "A negation added": (r"\b(?:is|are|was|can|will)\b(?! not|n't|'t)", lambda match: f"{match[0]} not"),
    "A negation removed": (r"(?<=\w) not\b(?! only)", lambda _: ""),
}
_PAIRS_PER_CORRUPTION = 500
_MAX_SOURCE_CHARACTERS = 1200


@dataclass(frozen=True)
class Answer:
    """An answer with its labels.

    Attributes:
        text: The answer.
        passages: Its sources.
        query: The question, if it is known.
        unsupported: Its false spans.
        refusals: The spans in which it declines to answer, or None if those are not labelled.
        judged: If not None, only the sentences that overlap these spans have a label.
    """

    text: str
    passages: Sequence[Passage]
    query: str = ""
    unsupported: Sequence[Span] = ()
    refusals: Sequence[Span] | None = None
    judged: Sequence[Span] | None = None


def overlaps(start: int, end: int, spans: Sequence[Span]) -> bool:
    """Whether `start:end` shares a character with any of the spans."""
    return any(first < end and start < last for first, last in spans)


def read_rows(path: Path) -> list[Any]:
    """The rows of a JSONL file."""
    return [row for _, row in json_lines(read_text(path), str(path))]


def grounding(data: Path, name: str, split_name: str) -> list[Answer]:
    """RAGTruth or ExpertQA. Of their tasks, only summaries are sure to hold no refusal."""
    return [
        Answer(
            row["answer"],
            list(map(Passage, row["texts"])),
            row["query"],
            row["unsupported"],
            () if "-summary-" in row["id"] else None,
        )
        for row in read_rows(data / "grounding" / f"{name}.{split_name}.jsonl.gz")
    ]


def claims(data: Path, split_name: str) -> list[Answer]:
    """Fool Me Twice, where a whole claim is true or false."""
    return [
        Answer(claim, [Passage(" ".join(row["evidence"]), row["title"])], "", [(0, len(claim))][row["supported"] :], ())
        for row in read_rows(data / "claims" / f"{split_name}.jsonl.gz")
        if (claim := row["claim"])
    ]


def helpdesk(data: Path, split_name: str) -> list[Answer]:
    """MTRAG's reference answers. FiQA's terms are non-commercial, so its rows stay out."""
    return [
        Answer(row["reference"], [Passage(doc["text"]) for doc in row["docs"] if doc["relevant"]], row["query"])
        for row in read_rows(data / "helpdesk" / f"{split_name}.jsonl.gz")
        if row.get("reference") and row["corpus"] != "fiqa"
    ]


def written(row: Row, changes: Sequence[tuple[int, int, str]] = ()) -> Answer:
    """A model-labelled answer, with `changes` applied. Each replaces a span with false text."""

    def moved(offset: int) -> int:
        return offset + sum(len(text) - (last - first) for first, last, text in changes if last <= offset)

    text = row["answer"]
    for start, end, false in sorted(changes, reverse=True):
        text = text[:start] + false + text[end:]
    unsupported = [(moved(start), moved(start) + len(false)) for start, _, false in changes]
    return Answer(text, row["passages"], row["query"], unsupported, [(moved(a), moved(b)) for a, b in row["refusals"]])


def draw(data: Path, library: Library, stage: Stage, random: Random) -> list[Answer]:
    """Draw and shuffle a stage's training examples. The two answers of a pair stay adjacent."""
    rows, paired = (list(library.answers("train", names)) for names in (stage.answers, stage.paired))
    twinned = [row for row in rows if row["false"]]
    sets: dict[str, Callable[[], Sequence[Answer | tuple[Answer, Answer]]]] = {
        "ragtruth": lambda: [_maybe_drop_query(answer, random) for answer in grounding(data, "ragtruth", "train")],
        "expertqa": lambda: grounding(data, "expertqa", "train"),
        "claims": lambda: claims(data, "train"),
        "helpdesk": lambda: helpdesk(data, "train"),
        "faithful": lambda: [_maybe_add_noise(written(row), rows, random) for row in rows],
        "twins": lambda: [_maybe_add_noise(_twin(row, random), rows, random) for row in twinned],
        "pairs": lambda: [_pair(row, random) for row in paired if row["false"]],
        "misplaced": lambda: [_misplaced(row, rows, random) for row in twinned],
        "copies": lambda: [answer for row in rows for answer in _copy(row["passages"], random)],
        "corruptions": lambda: list(_corruptions(rows, grounding(data, "ragtruth", "train"), random)),
        "swaps": lambda: [pair for row in rows if (pair := _swapped_figure(written(row), random))],
    }
    drawn: list[Answer | tuple[Answer, Answer]] = []
    for name, multiple in stage.mixture.items():
        while multiple > 0:
            examples = sets[name]()
            drawn += random.sample(examples, round(min(multiple, 1) * len(examples)))
            multiple -= 1
    return [
        answer for item in random.sample(drawn, len(drawn)) for answer in (item if isinstance(item, tuple) else [item])
    ]


def corrupted(data: Path, split_name: str, count: int) -> Iterator[tuple[str, list[Answer]]]:
    """For each corruption, help-desk sentences with that change made. The source of each is its own page."""
    rows = read_rows(data / f"helpdesk/{split_name}.jsonl.gz")
    pages = list(dict.fromkeys(doc["text"] for row in Random(0).sample(rows, len(rows)) for doc in row["docs"]))
    for name, (pattern, change) in CORRUPTIONS.items():
        answers = []
        for page in pages:
            prose = (page[segment.start : segment.end] for segment in split(page) if segment.kind == "sentence")
            if true := next(
                (text for text in prose if 6 <= len(text.split()) <= 40 and re.search(pattern, text)), None
            ):
                false = re.sub(pattern, change, true, count=1)
                answers.append(Answer(false, [Passage(page)], "", [(0, len(false))]))
        yield name, answers[:count]


def validation_sets(data: Path, library: Library) -> dict[str, list[Answer]]:
    """RAGTruth, corrupted copies, and the model-labelled twins, of which only the sentence that differs counts."""
    twins = []
    for row in (row for row in library.answers("validation") if row["false"]):
        start, end, _ = change = row["false"][0]
        false = written(row, [change])
        twins += [replace(written(row), judged=[(start, end)]), replace(false, judged=false.unsupported)]
    copies = {name: answers for name, answers in corrupted(data, "validation", 100) if answers}
    return {"RAGTruth": grounding(data, "ragtruth", "validation"), TWINS: twins, **copies}


def _maybe_drop_query(answer: Answer, random: Random) -> Answer:
    return replace(answer, query="") if random.random() < 0.25 else answer


def _twin(row: Row, random: Random) -> Answer:
    return written(row, [span for span in row["false"] if random.random() < 0.65] or [random.choice(row["false"])])


def _pair(row: Row, random: Random) -> tuple[Answer, Answer]:
    """Two versions of an answer. Each span is false in exactly one, so their gradients differ only in what matters."""
    first = [span for span in row["false"] if random.random() < 0.25]
    return written(row, first), written(row, [span for span in row["false"] if span not in first])


def _other_sources(passages: Sequence[Passage], rows: Sequence[Row], random: Random) -> Sequence[Passage]:
    """The sources of a random other answer, which share no text or file with these. Empty if none is found."""
    known = {value for passage in passages for value in (passage.text, passage.source) if value}
    draws = (random.choice(rows)["passages"] for _ in range(100))
    return next((drawn for drawn in draws if not any({other.text, other.source} & known for other in drawn)), [])


def _maybe_add_noise(answer: Answer, rows: Sequence[Row], random: Random) -> Answer:
    """Sometimes put irrelevant passages around an answer's sources, since a retriever returns those too."""
    others = list(_other_sources(answer.passages, rows, random)) if random.random() < 0.25 else []
    position = random.randint(0, len(others))
    return replace(answer, passages=[*others[:position], *answer.passages, *others[position:]])


def _misplaced(row: Row, rows: Sequence[Row], random: Random) -> Answer:
    """An answer with another answer's sources.

    Only sentences that have a false twin are labelled: only they are known to state a fact, and so to lose support.
    """
    facts = [(start, end) for start, end, _ in row["false"]]
    sentences = [(part.start, part.end) for part in split(row["answer"]) if overlaps(part.start, part.end, facts)]
    return replace(
        written(row), passages=_other_sources(row["passages"], rows, random), unsupported=sentences, judged=facts
    )


def _copy(passages: Sequence[Passage], random: Random) -> Iterator[Answer]:
    """Copy the start of a source's section as an answer, so that it keeps its context. About half are corrupted."""
    passage = random.choice(passages)
    text = read_page(passage).passage.text
    if not (segments := split(text)):
        return
    first = random.choice([0, *(index for index, segment in enumerate(segments) if segment.kind == "heading")])
    copied = text[segments[first].start : segments[first : first + random.randint(1, 6)][-1].end]
    matches = [(match, change) for pattern, change in CORRUPTIONS.values() for match in re.finditer(pattern, copied)]
    if not matches or random.random() < 0.4:
        yield Answer(copied, [passage], refusals=())
        return
    match, change = random.choice(matches)
    yield _replaced(Answer(copied, [passage], refusals=()), match, change(match))


def _corruptions(rows: Sequence[Row], answers: Sequence[Answer], random: Random) -> Iterator[tuple[Answer, Answer]]:
    """Pairs of a source's sentence and its corrupted form. Each corruption has the same quota, however rare it is."""
    passages = [*(doc for row in rows for doc in row["passages"]), *(doc for a in answers for doc in a.passages)]
    short = {passage.text: passage for passage in passages if len(passage.text) <= _MAX_SOURCE_CHARACTERS}
    pages = [(passage, read_page(passage).passage.text) for passage in short.values()]
    prose = [
        (doc, text[part.start : part.end]) for doc, text in pages for part in split(text) if part.kind == "sentence"
    ]
    for pattern, change in CORRUPTIONS.values():
        matches = [(doc, match) for doc, text in prose if len(text) > 30 for match in re.finditer(pattern, f"{text} ")]
        for passage, match in random.sample(matches, min(len(matches), _PAIRS_PER_CORRUPTION)):
            true = Answer(match.string, [passage], refusals=())
            yield true, _replaced(true, match, change(match))


def _swapped_figure(answer: Answer, random: Random) -> tuple[Answer, Answer] | None:
    """A faithful answer, and a copy with a figure from elsewhere in its sources, which exact matching cannot catch."""
    pattern = r"(?<![\w.,:/\[^-])\d+(?![\w\]:/-]|[.,)]\S|[.)] [A-Z*])"
    figures = sorted({figure for passage in answer.passages for figure in re.findall(pattern, passage.text)})
    matches = [match for match in re.finditer(pattern, answer.text) if match[0] in figures]
    if not matches or len(figures) < 2 or answer.refusals:
        return None
    match = random.choice(matches)
    return answer, _replaced(answer, match, random.choice([figure for figure in figures if figure != match[0]]))


def _replaced(answer: Answer, match: re.Match[str], false: str) -> Answer:
    """Replace a match with false text, and mark it unsupported. A deletion marks the characters around it."""
    text = answer.text[: match.start()] + false + answer.text[match.end() :]
    return replace(answer, text=text, unsupported=[(match.start() - 1, match.start() + max(len(false), 2))])
