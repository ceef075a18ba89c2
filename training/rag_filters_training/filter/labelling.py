"""Model-labelled examples from a corpus that has no queries and no labels."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from random import Random

import torch
from torch import Tensor

from rag_filters.data.examples import Example
from rag_filters.filtering.code import Seq2Seq
from rag_filters.models.tokenizer import Tokenizer
from rag_filters.passages import Passage
from rag_filters.text.cleaning import clean
from rag_filters.text.readability import is_readable
from rag_filters.text.segments import split
from rag_filters_training.common.workers import Track
from rag_filters_training.filter.variations import reword

_PROMPT = "Write a question that this passage answers. Passage:"
_INPUT_TOKENS, _QUESTION_TOKENS = 480, 32
_MIN_WORDS = 5
# A hit counts as relevant if the cross-encoder gives it at least this logit, and at least the source passage's.
_MIN_RELEVANT_LOGIT = 3.0


def chunk(passages: Iterable[Passage], words: int) -> list[Passage]:
    r"""Cut long passages at paragraph or sentence ends, and drop repeats.

    >>> [part.text for part in chunk([Passage("One two. Three four.\n\nFive.")], words=3)]
    ['One two.', 'Three four.\n\nFive.']
    """
    parts = (replace(passage, text=text, id=None) for passage in passages for text in _cut(passage.text, words))
    return list(dict.fromkeys(parts))


def _cut(text: str, words: int) -> Iterator[str]:
    current, size = "", 0
    for sentence in (text[start:end] for start, end in pairwise([*(part.start for part in split(text)), len(text)])):
        for piece in re.findall(rf"\s*(?:\S+\s*){{1,{words}}}|\s+", sentence):
            if size + len(piece.split()) > words:
                yield current.strip()
                current, size = "", 0
            current, size = current + piece, size + len(piece.split())
    if size:
        yield current.strip()


class QuestionWriter:
    """Writes questions about passages with an instruction-tuned model."""

    def __init__(self, writer: Seq2Seq, tokenizer: Tokenizer) -> None:
        """Take a loaded model and its tokenizer."""
        self.tokenizer = tokenizer
        self._model = writer.model

    @torch.inference_mode()
    def __call__(self, passage: Passage) -> str:
        """Sample one question."""
        tokenizer = self.tokenizer
        body = tokenizer.encode(f"{_PROMPT} {clean(_with_heading(passage))}")[:_INPUT_TOKENS]
        ids = torch.tensor([tokenizer.opening + body + tokenizer.closing], device=self._model.device)
        written = self._model.generate(ids, do_sample=True, top_p=0.9, max_new_tokens=_QUESTION_TOKENS)
        return tokenizer.decode(written[0].tolist()).strip()


def label_corpus(
    passages: Sequence[Passage],
    count: int,
    documents: int,
    write: QuestionWriter,
    embed: Callable[[Sequence[str]], Tensor],
    judge: Callable[[Example], list[float]],
    track: Track,
    seed: int = 0,
) -> list[Example]:
    """Write questions, retrieve for each, and label the hits.

    The passage that a question was written on is relevant, and is put in its list if retrieval missed it. A
    question that comes out blank or repeats another is left out, so there may be fewer than `count`.
    """
    random = Random(seed)
    torch.manual_seed(seed)
    usable = [
        number
        for number, passage in enumerate(passages)
        if len(passage.text.split()) >= _MIN_WORDS and is_readable(clean(passage.text), write.tokenizer.knows)
    ]
    if not usable or len(passages) < 2:
        raise ValueError(f"The corpus needs two passages, one of them English and of {_MIN_WORDS} words or more.")
    vectors = torch.cat([embed([_with_heading(passage)]) for passage in track(passages, "Embedding")])
    order = random.sample(usable, len(usable))
    examples: dict[str, Example] = {}
    for number in track(range(count), "Writing questions"):
        source = order[number % len(order)]
        question = write(passages[source])
        if not clean(question) or question.casefold() in examples:
            continue
        query = reword(question, random)
        hits = (vectors @ embed([query])[0]).topk(min(documents, len(passages))).indices.tolist()
        hits = hits if source in hits else [*hits[:-1], source]
        example = Example(query, tuple(passages[hit] for hit in hits), ())
        logits = judge(example)
        threshold = max(_MIN_RELEVANT_LOGIT, logits[hits.index(source)])
        labels = tuple(hit == source or logit >= threshold for hit, logit in zip(hits, logits, strict=True))
        examples[question.casefold()] = replace(example, relevant=labels)
    return list(examples.values())


def _with_heading(passage: Passage) -> str:
    return f"{passage.heading}: {passage.text}" if passage.heading else passage.text
