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

# Up to so many characters, a reply is checked against all of the sources. Beyond, against those that the LLM saw.
_WHOLE_SOURCES = 6000
# Evidence that lies closer together than this is checked with the text between.
_CLOSE = 300
# A stream is let through once it opens with a sentence that has this share of its words from its citations.
_LEAST_SHARED = 0.6
# Unchecked text is split again only once it has grown by this factor, which keeps a long block of code linear.
_GROWTH = 1.05
_LONGEST_CONTEXT = 500
_STRUCTURES = ("steps", "bullets", "table", "entry", "introduced")


class Summarizer(Protocol):
    """A summarizer in this process or on a server."""

    def stream(self, query: str | None, passages: list[Passage], options: Options) -> Stream:
        """An answer of its own."""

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
        found = summarizer.stream(query, passages, Options("evidence", writing.evidence_tokens))
        evidence = list(found.sentences)
        self.outcome = Stream(iter(()), found.declined)
        self._summarizer, self._query, self._passages, self._options = summarizer, query, passages, writing.options
        self._prompt = evidence and fill_prompt(writing.prompt, query, evidence, passages, writing.options.length)
        self._excerpts = _Excerpts(passages, evidence)
        self._reasoning = Reasoning()
        # The reply that has not been checked, behind the earlier lines that give it its meaning.
        self._context, self._unchecked, self._next_split = "", "", 0.0
        self._held: list[SummarySentence] = []
        self._flowing = self._has_output = self._has_facts = False

    def written(self, writer: Writer, streaming: bool) -> Iterator[SummarySentence]:
        """The checked sentences. Unless `streaming`, the whole reply is checked in one pass."""
        if self._prompt:
            reply = writer(self._prompt)
            for chunk in reply if isinstance(reply, Iterator | list) else [reply]:
                yield from self._take(chunk, streaming)
            yield from self._finish()

    async def awritten(self, writer: AsyncWriter, streaming: bool) -> AsyncIterator[SummarySentence]:
        """The same from an asynchronous LLM, with our work done in a thread."""
        if self._prompt:
            async for chunk in writer(self._prompt):
                for sentence in await in_thread(self._take, chunk, streaming):
                    yield sentence
            for sentence in await in_thread(self._finish):
                yield sentence

    def _take(self, chunk: object, streaming: bool) -> list[SummarySentence]:
        """Add a chunk, and return the sentences that may go out now."""
        text, cut_off = read_chunk(chunk)
        self.outcome.truncated |= cut_off
        self._append(text)
        # Until the reply is known to be no reasoning, only its opening is worth a check.
        waiting = not self._flowing and self._opening() is not None
        if not streaming or waiting or len(self._unchecked) < self._next_split or not any(map(str.isspace, text)):
            return []
        self._next_split = _GROWTH * len(self._unchecked)
        outline = Outline(self._context + self._unchecked)
        # A segment is finished once the next has some words, since "1." may open a step.
        rest = len("".join(outline.text.rsplit(None, 3)[:1]))
        last = bisect_right([one.end for one in outline.segments[:-1]], rest) - 1
        if last < 0 or outline.segments[last].end <= len(self._context):
            return []
        self._check(outline.text[: outline.segments[last].end])
        self._context, self._unchecked = _context_of(outline, last), outline.text[outline.segments[last].end :]
        self._next_split = 0
        self._flowing = self._flowing or self._reasoning.ended or self._opens_with_a_fact()
        return self._release(last=False) if self._flowing else []

    def _append(self, text: str, last: bool = False) -> None:
        visible, was_reasoning = self._reasoning.feed(text, last)
        if was_reasoning:
            if self._has_output:
                warnings.warn("The reply's reasoning had no opening tag, and part of it was streamed.", stacklevel=2)
            self._context, self._unchecked, self._next_split, self._held = "", "", 0, []
        self._unchecked += visible

    def _finish(self) -> list[SummarySentence]:
        """If nothing that the LLM wrote is left but small talk, the summarizer answers by itself."""
        self._append("", last=True)
        if self._unchecked.strip():
            self._check(self._context + self._unchecked)
        if not self._has_output and is_refusal(self._held):
            return []
        worded = self._has_output or any(map(str.isalnum, "".join(one.text for one in self._held)))
        found = self._release(last=True) if worded else []
        emptied = not self._has_output or (self.outcome.dropped and not self._has_facts)
        return found + self._own_answer() if emptied else found

    def _check(self, text: str) -> None:
        start = len(self._context)
        if not any(map(str.isalnum, text[start:])):
            gap = text[start : len(text) - len(text[start:].lstrip())]
            self._held.append(SummarySentence(text[start:].strip(), True, (), gap))
            return
        for one in self._summarizer.verdicts(text, self._excerpts.passages, self._query, start).sentences:
            cited = replace(one, citations=tuple(map(self._excerpts.origin, one.citations)))
            self._held.append(cited.with_mark() if self._options.unsupported == "mark" else cited)

    def _opening(self) -> SummarySentence | None:
        """The first sentence that says more than "Yes."."""
        return next((one for one in self._held if stems(one.text)), None)

    def _opens_with_a_fact(self) -> bool:
        """Reasoning may have only a closing tag, so a stream waits for that unless it opens as an answer does."""
        if not (sentence := self._opening()):
            return False
        cited = stems(" ".join(self._passages[one.index].text[one.start : one.end] for one in sentence.citations))
        claim = set(stems(sentence.text))
        return sentence.supported and len(claim.intersection(cited)) >= _LEAST_SHARED * len(claim)

    def _release(self, last: bool) -> list[SummarySentence]:
        """With "drop", only plain sentences go out early. A list or a table stands or falls as a whole."""
        held, self._held = self._held, []
        if self._options.unsupported == "drop" and held:
            if not last:
                count = next((at for at, one in enumerate(held) if not _is_plain(one)), len(held))
                held, self._held = held[:count], held[count:]
            held = self._without_unsupported(held)
        self._has_output |= bool(held)
        self._has_facts |= any(one.citations for one in held)
        return held

    def _without_unsupported(self, sentences: Sequence[SummarySentence]) -> list[SummarySentence]:
        gone, broken = _falling(sentences)
        self.outcome.dropped += [sentences[at] for at in sorted(gone)]
        kept: list[SummarySentence] = []
        gap = ""
        for at, one in enumerate(sentences):
            if at == min(broken, default=None):
                kept += self._own_answer()
                gap = "\n\n"
            # What follows a dropped sentence keeps the paragraph break that stood in front of that.
            gap = max(one.gap or "", gap, key=lambda space: space.count("\n"))
            if at not in gone:
                kept.append(replace(one, gap=gap))
                gap = ""
        return kept

    def _own_answer(self) -> list[SummarySentence]:
        found = list(self._summarizer.stream(self._query, self._passages, self._options).sentences)
        return [replace(one, gap="\n\n") if not at else one for at, one in enumerate(found)]


class _Excerpts:
    """The sources that a reply is checked against, with the way back to the whole ones."""

    def __init__(self, passages: Sequence[Passage], evidence: Sequence[SummarySentence]) -> None:
        self._spans: dict[int, list[tuple[int, int]]] = {}
        self.passages = list(passages)
        if sum(len(one.text) for one in passages) <= _WHOLE_SOURCES:
            return
        self.passages = [Passage("")] * len(passages)
        for index, own in groupby(sorted(c for one in evidence for c in one.citations), lambda one: one.index):
            text, spans = passages[index].text, self._spans.setdefault(index, [])
            for cited in own:
                if spans and cited.start - spans[-1][1] < _CLOSE:
                    spans[-1] = spans[-1][0], max(cited.end, spans[-1][1])
                else:
                    spans.append((cited.start if cited.start > _CLOSE else 0, cited.end))
            self.passages[index] = replace(passages[index], text="\n\n".join(text[a:b] for a, b in spans))

    def origin(self, cited: Citation) -> Citation:
        if not (spans := self._spans.get(cited.index)):
            return cited
        starts = list(accumulate((end - start + 2 for start, end in spans), initial=0))
        at = bisect_right(starts, cited.start) - 1
        shift = spans[at][0] - starts[at]
        return Citation(cited.index, cited.start + shift, min(cited.end + shift, spans[at][1]))


def _context_of(outline: Outline, last: int) -> str:
    """A segment behind those that govern it, which the segments after it need."""
    text = ""
    for at in (*outline.context(last)[-6:], last):
        segment = outline.segments[at]
        before = outline.text[outline.segments[at - 1].end if at else 0 : segment.start]
        own = outline.part(at)
        text += before + (own if len(own) <= _LONGEST_CONTEXT else "...")
    return text


def _is_plain(sentence: SummarySentence) -> bool:
    """Whether a sentence is part of no list, table or code, and announces none."""
    outline = Outline(sentence.text)
    prose = all(one.kind == "sentence" for one in outline.segments) and not outline.units
    return prose and sentence.text.rstrip("\"')]”")[-1:] in ".!?"


def _falling(sentences: Sequence[SummarySentence]) -> tuple[set[int], set[int]]:
    """The sentences that go with the unsupported ones, and those among them that were part of a structure."""
    pieces = [(one.gap or "") + one.text for one in sentences]
    outline, ends = Outline("".join(pieces)), list(accumulate(map(len, pieces)))
    owners = [bisect_right(ends, segment.start) for segment in outline.segments]
    pending = [at for at, owner in enumerate(owners) if not sentences[owner].supported]
    gone: set[int] = set()
    broken = {at for at in pending if outline.segments[at].kind == "code"}
    seen = set()
    while pending:
        if (at := pending.pop()) in gone:
            continue
        gone.add(at)
        for unit in outline.around[at]:
            bare = unit.kind == "section" and (at in unit.cue or all(p in gone for p in unit.parts[len(unit.cue) :]))
            if (unit.kind in _STRUCTURES or bare) and unit not in seen:
                seen.add(unit)
                pending += unit.parts
                broken.update(unit.parts if unit.kind in _STRUCTURES else ())
    failed = {at for at, one in enumerate(sentences) if not one.supported}
    return failed | {owners[at] for at in gone}, {owners[at] for at in broken}
