"""Having the user's LLM write the answer from our evidence, and checking its reply as it arrives."""

import warnings
from bisect import bisect_right
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, groupby
from typing import Any, Protocol

from rag_filters.models.process import in_thread
from rag_filters.passages import Citation, Passage
from rag_filters.summarizing.messages import Reasoning, fill_prompt, read_chunk
from rag_filters.summarizing.results import EVIDENCE_TOKENS, Options, Stream, SummarySentence, is_refusal
from rag_filters.text.units import Outline
from rag_filters.text.words import stems

# From a prompt to a reply, or to its chunks as they are written. `read_chunk` says what each may be.
Writer = Callable[[str], Any]
AsyncWriter = Callable[[str], AsyncIterator[Any]]

# A reply is checked against the whole sources if they total at most this many characters, else against the evidence.
_MAX_WHOLE_SOURCES = 6000
# Spans of evidence fewer than this many characters apart are merged for the check, with the text between them.
_MERGE_GAP = 300
# Streaming starts once the reply opens with a sentence that has this share of its words from the text that it cites.
_MIN_WORD_OVERLAP = 0.6
# Unchecked text is split again only once it has grown by this factor, so a long code block takes linear time.
_RESPLIT_GROWTH = 1.05
_MAX_CONTEXT_SEGMENT = 500
_STRUCTURES = ("steps", "bullets", "table", "entry", "introduced")


class Summarizer(Protocol):
    """A summarizer in this process or on a server."""

    def stream(self, query: str | None, passages: list[Passage], options: Options) -> Stream:
        """An answer from the summarizer's own models."""

    def verdicts(self, answer: str, passages: list[Passage], query: str | None, start: int = 0) -> Stream:
        """Each sentence of a text from `start` on, with its verdict."""


@dataclass(frozen=True)
class WriterOptions:
    """How an LLM is asked. `HQFSSummarizer.summarize` describes the fields."""

    options: Options
    evidence_tokens: int = EVIDENCE_TOKENS
    prompt: str | None = None


class LLMAnswer:
    """One answer by an LLM. If the sources do not answer, the LLM is not called.

    Attributes:
        outcome: What became of the reply. It is final once the sentences have been read.
    """

    def __init__(
        self, summarizer: Summarizer, query: str | None, passages: list[Passage], writing: WriterOptions
    ) -> None:
        """Choose the evidence."""
        stream = summarizer.stream(query, passages, Options("evidence", writing.evidence_tokens))
        evidence = list(stream.sentences)
        self.outcome = Stream(iter(()), stream.declined)
        self._summarizer, self._query, self._passages, self._options = summarizer, query, passages, writing.options
        self._prompt = evidence and fill_prompt(writing.prompt, query, evidence, passages, writing.options.length)
        self._excerpts = _Excerpts(passages, evidence)
        self._reasoning = Reasoning()
        # `_unchecked` is the reply's text that awaits a check. `_context` has the earlier lines that it depends on.
        self._context, self._unchecked, self._next_split = "", "", 0.0
        self._held: list[SummarySentence] = []
        self._releasing = self._has_output = self._has_facts = False

    def written(self, writer: Writer, streaming: bool) -> Iterator[SummarySentence]:
        """The checked sentences. Unless `streaming`, the whole reply is checked in one pass."""
        if self._prompt:
            reply = writer(self._prompt)
            for chunk in reply if isinstance(reply, Iterator | list) else [reply]:
                yield from self._add_chunk(chunk, streaming)
            yield from self._finish()

    async def awritten(self, writer: AsyncWriter, streaming: bool) -> AsyncIterator[SummarySentence]:
        """The same from an asynchronous LLM, with our work done in a thread."""
        if self._prompt:
            async for chunk in writer(self._prompt):
                for sentence in await in_thread(self._add_chunk, chunk, streaming):
                    yield sentence
            for sentence in await in_thread(self._finish):
                yield sentence

    def _add_chunk(self, chunk: object, streaming: bool) -> list[SummarySentence]:
        """Add a chunk, and return the sentences that may go out now."""
        text, cut_off = read_chunk(chunk)
        self.outcome.truncated |= cut_off
        self._append(text)
        # Until the reply is known not to be reasoning, only its opening is worth checking.
        waiting = not self._releasing and self._opening() is not None
        if not streaming or waiting or len(self._unchecked) < self._next_split or not any(map(str.isspace, text)):
            return []
        self._next_split = _RESPLIT_GROWTH * len(self._unchecked)
        outline = Outline(self._context + self._unchecked)
        # A segment is finished once the next has some words, since "1." may open a step.
        stable_end = len("".join(outline.text.rsplit(None, 3)[:1]))
        last = bisect_right([segment.end for segment in outline.segments[:-1]], stable_end) - 1
        if last < 0 or outline.segments[last].end <= len(self._context):
            return []
        self._check(outline.text[: outline.segments[last].end])
        self._context, self._unchecked = _context_of(outline, last), outline.text[outline.segments[last].end :]
        self._next_split = 0
        self._releasing = self._releasing or self._reasoning.ended or self._opens_with_a_fact()
        return self._release(last=False) if self._releasing else []

    def _append(self, text: str, last: bool = False) -> None:
        visible, was_reasoning = self._reasoning.feed(text, last)
        if was_reasoning:
            if self._has_output:
                warnings.warn("The reply's reasoning had no opening tag, and part of it was streamed.", stacklevel=2)
            self._context, self._unchecked, self._next_split, self._held = "", "", 0, []
        self._unchecked += visible

    def _finish(self) -> list[SummarySentence]:
        """Check and release the rest. If only small talk is left of the reply, add the summarizer's own answer."""
        self._append("", last=True)
        if self._unchecked.strip():
            self._check(self._context + self._unchecked)
        if not self._has_output and is_refusal(self._held):
            return []
        has_words = self._has_output or any(map(str.isalnum, "".join(sentence.text for sentence in self._held)))
        released = self._release(last=True) if has_words else []
        emptied = not self._has_output or (self.outcome.dropped and not self._has_facts)
        return released + self._fallback_answer() if emptied else released

    def _check(self, text: str) -> None:
        start = len(self._context)
        if not any(map(str.isalnum, text[start:])):
            gap = text[start : len(text) - len(text[start:].lstrip())]
            self._held.append(SummarySentence(text[start:].strip(), True, (), gap))
            return
        for sentence in self._summarizer.verdicts(text, self._excerpts.passages, self._query, start).sentences:
            cited = replace(sentence, citations=tuple(map(self._excerpts.origin, sentence.citations)))
            self._held.append(cited.with_mark() if self._options.unsupported == "mark" else cited)

    def _opening(self) -> SummarySentence | None:
        """The first sentence that says more than "Yes."."""
        return next((sentence for sentence in self._held if stems(sentence.text)), None)

    def _opens_with_a_fact(self) -> bool:
        """Whether the reply opens with a supported sentence that is close to its sources' words.

        Reasoning may have only a closing tag, so a stream waits for that tag unless it opens as an answer does.
        """
        if not (sentence := self._opening()):
            return False
        cited = stems(" ".join(self._passages[span.index].text[span.start : span.end] for span in sentence.citations))
        claim = set(stems(sentence.text))
        return sentence.supported and len(claim.intersection(cited)) >= _MIN_WORD_OVERLAP * len(claim)

    def _release(self, last: bool) -> list[SummarySentence]:
        """Release held sentences. With "drop", only plain ones go early: a list or table is kept or dropped whole."""
        held, self._held = self._held, []
        if self._options.unsupported == "drop" and held:
            if not last:
                count = next((i for i, sentence in enumerate(held) if not _is_plain(sentence)), len(held))
                held, self._held = held[:count], held[count:]
            held = self._without_unsupported(held)
        self._has_output |= bool(held)
        self._has_facts |= any(sentence.citations for sentence in held)
        return held

    def _without_unsupported(self, sentences: Sequence[SummarySentence]) -> list[SummarySentence]:
        dropped, broken = _sentences_to_drop(sentences)
        self.outcome.dropped += [sentences[index] for index in sorted(dropped)]
        kept: list[SummarySentence] = []
        gap = ""
        for index, sentence in enumerate(sentences):
            if index == min(broken, default=None):
                kept += self._fallback_answer()
                gap = "\n\n"
            # A dropped sentence passes its paragraph break on to the next sentence.
            gap = max(sentence.gap or "", gap, key=lambda space: space.count("\n"))
            if index not in dropped:
                kept.append(replace(sentence, gap=gap))
                gap = ""
        return kept

    def _fallback_answer(self) -> list[SummarySentence]:
        sentences = list(self._summarizer.stream(self._query, self._passages, self._options).sentences)
        return [replace(sentence, gap="\n\n") if not i else sentence for i, sentence in enumerate(sentences)]


class _Excerpts:
    """The parts of the sources that a reply is checked against. `origin` maps a citation back to the whole source."""

    def __init__(self, passages: Sequence[Passage], evidence: Sequence[SummarySentence]) -> None:
        self._spans: dict[int, list[tuple[int, int]]] = {}
        self.passages = list(passages)
        if sum(len(passage.text) for passage in passages) <= _MAX_WHOLE_SOURCES:
            return
        self.passages = [Passage("")] * len(passages)
        for index, citations in groupby(sorted(c for quote in evidence for c in quote.citations), lambda c: c.index):
            text, spans = passages[index].text, self._spans.setdefault(index, [])
            for cited in citations:
                if spans and cited.start - spans[-1][1] < _MERGE_GAP:
                    spans[-1] = spans[-1][0], max(cited.end, spans[-1][1])
                else:
                    spans.append((cited.start if cited.start > _MERGE_GAP else 0, cited.end))
            self.passages[index] = replace(passages[index], text="\n\n".join(text[a:b] for a, b in spans))

    def origin(self, cited: Citation) -> Citation:
        if not (spans := self._spans.get(cited.index)):
            return cited
        starts = list(accumulate((end - start + 2 for start, end in spans), initial=0))
        index = bisect_right(starts, cited.start) - 1
        shift = spans[index][0] - starts[index]
        return Citation(cited.index, cited.start + shift, min(cited.end + shift, spans[index][1]))


def _context_of(outline: Outline, last: int) -> str:
    """The context for later text: segment `last`, preceded by those that govern it, such as its headings."""
    text = ""
    for index in (*outline.context(last)[-6:], last):
        segment = outline.segments[index]
        before = outline.text[outline.segments[index - 1].end if index else 0 : segment.start]
        part = outline.part(index)
        text += before + (part if len(part) <= _MAX_CONTEXT_SEGMENT else "...")
    return text


def _is_plain(sentence: SummarySentence) -> bool:
    """Whether a sentence is ordinary prose: it neither belongs to nor introduces a list, a table or code."""
    outline = Outline(sentence.text)
    prose = all(segment.kind == "sentence" for segment in outline.segments) and not outline.units
    return prose and sentence.text.rstrip("\"')]”")[-1:] in ".!?"


def _sentences_to_drop(sentences: Sequence[SummarySentence]) -> tuple[set[int], set[int]]:
    """The indices of the sentences to drop, and of those among them that belong to a structure, such as a list.

    An unsupported sentence takes its whole structure with it. A section goes if its heading or all its body does.
    """
    pieces = [(sentence.gap or "") + sentence.text for sentence in sentences]
    outline, ends = Outline("".join(pieces)), list(accumulate(map(len, pieces)))
    owners = [bisect_right(ends, segment.start) for segment in outline.segments]
    pending = [i for i, owner in enumerate(owners) if not sentences[owner].supported]
    gone: set[int] = set()
    broken = {i for i in pending if outline.segments[i].kind == "code"}
    seen = set()
    while pending:
        if (i := pending.pop()) in gone:
            continue
        gone.add(i)
        for unit in outline.around[i]:
            bare = unit.kind == "section" and (i in unit.cue or all(p in gone for p in unit.parts[len(unit.cue) :]))
            if (unit.kind in _STRUCTURES or bare) and unit not in seen:
                seen.add(unit)
                pending += unit.parts
                broken.update(unit.parts if unit.kind in _STRUCTURES else ())
    failed = {i for i, sentence in enumerate(sentences) if not sentence.supported}
    return failed | {owners[i] for i in gone}, {owners[i] for i in broken}
