"""Teaching a step's attention to point at the evidence, which pruning and the heat map read."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from random import Random

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rag_filters.data.examples import Example
from rag_filters.filtering.attention import token_ends, token_words
from rag_filters.filtering.focused.step import CrossAttentionStep, StepInput
from rag_filters.passages import Passage
from rag_filters.text.cleaning import clean
from rag_filters.text.lines import Span
from rag_filters.text.segments import split
from rag_filters_training.common.progress import Track
from rag_filters_training.common.tasks import Task
from rag_filters_training.relevance.encoding import ListEncoder
from rag_filters_training.relevance.lists import TrainingList
from rag_filters_training.relevance.recipe import Source
from rag_filters_training.relevance.tables import reports

_HEADS = 4
_EPOCHS = 8
_BATCH = 16
_DROPOUT = 0.3
_JOINED_WORDS = 250


@dataclass(frozen=True)
class Marked:
    """A document, and phrases that occur in its evidence."""

    query: str
    passage: Passage
    phrases: tuple[str, ...]


def marked_documents(task: Task) -> Iterator[Marked]:
    """A relevant document's evidence holds a short answer or, in a first hop, the title of the second.

    A list with no short answers is joined into one document, whose evidence is the relevant parts.
    """
    relevant = [task.passages[span.index] for span in task.evidence]
    if task.short:
        for one in relevant:
            answers = [answer for answer in task.summaries if answer.lower() not in ("yes", "no")]
            titles = [other.title for other in relevant if other.title and other.title != one.title]
            if held := [phrase for phrase in (*answers, *titles) if phrase.lower() in one.text.lower()]:
                yield Marked(task.query.text, one, tuple(held))
    elif relevant and len((text := " ".join(one.text for one in task.passages)).split()) <= _JOINED_WORDS:
        yield Marked(task.query.text, Passage(text), tuple(one.text for one in relevant))


def marked_tables(count: int) -> Iterator[Marked]:
    """Generated tables, whose evidence is the rows that the question names."""
    random = Random(0)
    for example in (reports([], random) for _ in range(count)):
        rows = example.passages[0].text.splitlines()[2:]
        if named := [row for row in rows if row.split("|")[1].strip().lower() in example.query.lower()]:
            yield Marked(example.query, example.passages[0], tuple(named))


def fit_evidence(
    step: CrossAttentionStep, encoder: ListEncoder, documents: Sequence[Marked], track: Track
) -> CrossAttentionStep:
    """The same step with evidence probes. Attention is asked to fall on each phrase, and on its sentence."""
    samples = [one for document in track(documents, "Encoding") if (one := _sample(document, step, encoder))]
    if not samples:
        raise ValueError("No relevant document holds one of its row's answers, so there is no evidence to learn.")
    torch.manual_seed(0)
    probes = 0.01 * torch.randn(step.text_probes.shape[0], _HEADS)
    taught = CrossAttentionStep(step.state_dict() | {"evidence_probes": probes})
    optimizer = torch.optim.AdamW([taught.get_parameter("evidence_probes")], lr=3e-3, weight_decay=1.0)
    batches = [batch for _ in range(_EPOCHS) for batch in torch.randperm(len(samples)).split(_BATCH)]
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1.0, 0.0, len(batches))
    for batch in track(batches, "Fitting"):
        for seen, targets in (samples[i] for i in batch):
            noisy = StepInput(**vars(seen) | {"text": functional.dropout(seen.text.float(), _DROPOUT)})
            (-taught.attention(noisy).masked_fill(~targets, -torch.inf).logsumexp(dim=1).mean()).backward()
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    return taught


def _sample(document: Marked, step: CrossAttentionStep, encoder: ListEncoder) -> tuple[StepInput, Tensor] | None:
    """A document of one window, and the sets of its tokens that should get attention: shape (sets, tokens)."""
    example = Example(document.query, (document.passage,), (True,))
    (window, *more), _ = encoder.cut(example)
    text = document.passage.text
    letters = encoder.vocabulary.letters(window.ids[window.text])
    ends = token_ends(letters, clean(text))
    starts, owners = token_words(text, ends)
    places = torch.tensor(np.where(ends > 0, np.array(starts)[owners], -1))
    sentences = [(one.start, one.end) for one in split(text)]

    def inside(span: Span) -> Tensor:
        return (span[0] <= places) & (places < span[1])

    targets = []
    for phrase in document.phrases:
        spans = [
            (at, at + len(phrase)) for at in range(len(text)) if text[at : at + len(phrase)].lower() == phrase.lower()
        ]
        around = [one for one in sentences if any(one[0] < end and start < one[1] for start, end in spans)]
        targets += [torch.stack(list(map(inside, some))).any(dim=0) for some in (spans, around) if some]
    if more or not (targets := [one for one in targets if one.any()]):
        return None
    return encoder.read(TrainingList(example, Source("evidence", 1)), step).windows, torch.stack(targets)
