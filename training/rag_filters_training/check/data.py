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

# Each finds something in a true sentence, and makes it false.
CORRUPTIONS: dict[str, tuple[str, Callable[[re.Match[str]], str]]] = {
    "A changed figure": (r"(?<![\w.-])\d+\b(?![.)] )", lambda found: str(int(found[0]) + 1)),
    "A changed flag": (r"(?<![\w-])--[a-z][a-z-]+", lambda found: found[0][1:]),
    "A negation added": (r"\b(?:is|are|was|can|will)\b(?! not|n't|'t)", lambda found: f"{found[0]} not"),
    "A negation removed": (r"(?<=\w) not\b(?! only)", lambda _: ""),
}
_PAIRS_PER_CORRUPTION = 500
_LONGEST_COPIED_SOURCE = 1200


@dataclass(frozen=True)
class Answer:
    """An answer with its labels.

    Attributes:
        text: The answer.
        passages: Its sources.
        query: What it answers, if that is known.
        unsupported: Its false spans.
        refusals: The spans in which it declines, or None if nobody marked those.
        judged: If only the sentences at some spans have a label, those spans.
    """

    text: str
    passages: Sequence[Passage]
    query: str = ""
    unsupported: Sequence[Span] = ()
    refusals: Sequence[Span] | None = None
    judged: Sequence[Span] | None = None


def overlaps(start: int, end: int, spans: Sequence[Span]) -> bool:
    """Whether a span shares a character with any of some others."""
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
    """A model-labelled answer, with some of its false spans put in."""

    def moved(offset: int) -> int:
        return offset + sum(len(text) - (last - first) for first, last, text in changes if last <= offset)

    text = row["answer"]
    for start, end, false in sorted(changes, reverse=True):
        text = text[:start] + false + text[end:]
    unsupported = [(moved(start), moved(start) + len(false)) for start, _, false in changes]
    return Answer(text, row["passages"], row["query"], unsupported, [(moved(a), moved(b)) for a, b in row["refusals"]])


def draw(data: Path, library: Library, stage: Stage, random: Random) -> list[Answer]:
    """A stage's training examples, in order. The two of a pair stay side by side."""
    rows, paired = (list(library.answers("train", names)) for names in (stage.answers, stage.paired))
    twinned = [row for row in rows if row["false"]]
    sets: dict[str, Callable[[], Sequence[Answer | tuple[Answer, Answer]]]] = {
        "ragtruth": lambda: [_sometimes_unasked(one, random) for one in grounding(data, "ragtruth", "train")],
        "expertqa": lambda: grounding(data, "expertqa", "train"),
        "claims": lambda: claims(data, "train"),
        "helpdesk": lambda: helpdesk(data, "train"),
        "faithful": lambda: [_among_others(written(row), rows, random) for row in rows],
        "twins": lambda: [_among_others(_twin(row, random), rows, random) for row in twinned],
        "pairs": lambda: [_pair(row, random) for row in paired if row["false"]],
        "misplaced": lambda: [_misplaced(row, rows, random) for row in twinned],
        "copies": lambda: [one for row in rows for one in _copy(row["passages"], random)],
        "corruptions": lambda: list(_corruptions(rows, grounding(data, "ragtruth", "train"), random)),
        "swaps": lambda: [pair for row in rows if (pair := _swapped_figure(written(row), random))],
    }
    drawn: list[Answer | tuple[Answer, Answer]] = []
    for name, multiple in stage.mixture.items():
        while multiple > 0:
            examples = sets[name]()
            drawn += random.sample(examples, round(min(multiple, 1) * len(examples)))
            multiple -= 1
    return [one for some in random.sample(drawn, len(drawn)) for one in (some if isinstance(some, tuple) else [some])]


def corrupted(data: Path, split_name: str, count: int) -> Iterator[tuple[str, list[Answer]]]:
    """Sentences of help-desk pages with one thing changed, against their own page."""
    rows = read_rows(data / f"helpdesk/{split_name}.jsonl.gz")
    pages = list(dict.fromkeys(doc["text"] for row in Random(0).sample(rows, len(rows)) for doc in row["docs"]))
    for name, (pattern, change) in CORRUPTIONS.items():
        found = []
        for page in pages:
            prose = (page[one.start : one.end] for one in split(page) if one.kind == "sentence")
            if true := next((one for one in prose if 6 <= len(one.split()) <= 40 and re.search(pattern, one)), None):
                false = re.sub(pattern, change, true, count=1)
                found.append(Answer(false, [Passage(page)], "", [(0, len(false))]))
        yield name, found[:count]


def validation_sets(data: Path, library: Library) -> dict[str, list[Answer]]:
    """RAGTruth, corrupted copies, and the model-labelled twins, of which only the sentence that differs counts."""
    twins = []
    for row in (row for row in library.answers("validation") if row["false"]):
        start, end, _ = change = row["false"][0]
        false = written(row, [change])
        twins += [replace(written(row), judged=[(start, end)]), replace(false, judged=false.unsupported)]
    copies = {name: some for name, some in corrupted(data, "validation", 100) if some}
    return {"RAGTruth": grounding(data, "ragtruth", "validation"), TWINS: twins, **copies}


def _sometimes_unasked(answer: Answer, random: Random) -> Answer:
    return replace(answer, query="") if random.random() < 0.25 else answer


def _twin(row: Row, random: Random) -> Answer:
    return written(row, [one for one in row["false"] if random.random() < 0.65] or [random.choice(row["false"])])


def _pair(row: Row, random: Random) -> tuple[Answer, Answer]:
    """Each span is true in one and false in the other, so that their gradients differ only in what matters."""
    first = [one for one in row["false"] if random.random() < 0.25]
    return written(row, first), written(row, [one for one in row["false"] if one not in first])


def _neighbour(passages: Sequence[Passage], rows: Sequence[Row], random: Random) -> Sequence[Passage]:
    """The sources of another answer, which share no text or file with these."""
    known = {value for passage in passages for value in (passage.text, passage.source) if value}
    others = (random.choice(rows)["passages"] for _ in range(100))
    return next((some for some in others if not any({one.text, one.source} & known for one in some)), [])


def _among_others(answer: Answer, rows: Sequence[Row], random: Random) -> Answer:
    """A retriever brings irrelevant text too."""
    others = list(_neighbour(answer.passages, rows, random)) if random.random() < 0.25 else []
    at = random.randint(0, len(others))
    return replace(answer, passages=[*others[:at], *answer.passages, *others[at:]])


def _misplaced(row: Row, rows: Sequence[Row], random: Random) -> Answer:
    """Only a sentence that has a false twin is known to state a fact, and so to lose its support."""
    facts = [(start, end) for start, end, _ in row["false"]]
    sentences = [(one.start, one.end) for one in split(row["answer"]) if overlaps(one.start, one.end, facts)]
    return replace(
        written(row), passages=_neighbour(row["passages"], rows, random), unsupported=sentences, judged=facts
    )


def _copy(passages: Sequence[Passage], random: Random) -> Iterator[Answer]:
    """The start of a source's section word for word, which keeps its context. Half are then corrupted."""
    passage = random.choice(passages)
    text = read_page(passage).passage.text
    if not (segments := split(text)):
        return
    first = random.choice([0, *(at for at, one in enumerate(segments) if one.kind == "heading")])
    copied = text[segments[first].start : segments[first : first + random.randint(1, 6)][-1].end]
    places = [(found, change) for pattern, change in CORRUPTIONS.values() for found in re.finditer(pattern, copied)]
    if not places or random.random() < 0.4:
        yield Answer(copied, [passage], refusals=())
        return
    found, change = random.choice(places)
    yield _replaced(Answer(copied, [passage], refusals=()), found, change(found))


def _corruptions(rows: Sequence[Row], answers: Sequence[Answer], random: Random) -> Iterator[tuple[Answer, Answer]]:
    """A source's sentence beside its corrupted form. Each corruption is drawn as often, however rare its places are."""
    passages = [*(one for row in rows for one in row["passages"]), *(one for a in answers for one in a.passages)]
    short = {one.text: one for one in passages if len(one.text) <= _LONGEST_COPIED_SOURCE}
    pages = [(passage, read_page(passage).passage.text) for passage in short.values()]
    prose = [(own, text[one.start : one.end]) for own, text in pages for one in split(text) if one.kind == "sentence"]
    for pattern, change in CORRUPTIONS.values():
        places = [(own, found) for own, text in prose if len(text) > 30 for found in re.finditer(pattern, f"{text} ")]
        for passage, found in random.sample(places, min(len(places), _PAIRS_PER_CORRUPTION)):
            true = Answer(found.string, [passage], refusals=())
            yield true, _replaced(true, found, change(found))


def _swapped_figure(answer: Answer, random: Random) -> tuple[Answer, Answer] | None:
    """A faithful answer, and the same with a figure from elsewhere in its sources, which no exact test can catch."""
    pattern = r"(?<![\w.,:/\[^-])\d+(?![\w\]:/-]|[.,)]\S|[.)] [A-Z*])"
    figures = sorted({figure for one in answer.passages for figure in re.findall(pattern, one.text)})
    places = [found for found in re.finditer(pattern, answer.text) if found[0] in figures]
    if not places or len(figures) < 2 or answer.refusals:
        return None
    found = random.choice(places)
    return answer, _replaced(answer, found, random.choice([one for one in figures if one != found[0]]))


def _replaced(answer: Answer, found: re.Match[str], false: str) -> Answer:
    """Where words were only taken out, the doubt falls on their neighbours."""
    text = answer.text[: found.start()] + false + answer.text[found.end() :]
    return replace(answer, text=text, unsupported=[(found.start() - 1, found.start() + max(len(false), 2))])
