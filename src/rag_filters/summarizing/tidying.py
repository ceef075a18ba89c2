"""Making a source's own sentences read well in a written answer: no markup, who speaks, and no stumbles."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from rag_filters.summarizing.hqfs.sources import FILLER, Sentence, without_fillers, without_speaker
from rag_filters.summarizing.results import SummarySentence
from rag_filters.text.quotations import as_prose, label
from rag_filters.text.segments import split

_ASIDE = re.compile(r"\b[Ee]h\b,? ?|(?:^|(?<=, ))(?:I mean|[Yy]ou know), ")
# "I I", "the the" and "in the in the". A repeated name, number or "very" means something.
_SMALL = "I|a|an|the|to|of|in|on|be|my|for|with|and|but|if|so|it|we|you|they|this|is|are|was"
_STUTTER = re.compile(rf"(?<!\S)((?:(?:{_SMALL})(?:'\w+)? ){{1,3}}?)\1+")
_OPENER = re.compile(r"^(?:(?:So|Well|Oh|Anyway), |And )+")


def tidy(speech: str) -> str:
    """Speech without fillers and stutters.

    >>> tidy("So , um I {disfmarker} I think it 's , you know , the the very very best .")
    "I think it's, the very very best."
    """
    text = _OPENER.sub("", _STUTTER.sub(r"\1", _ASIDE.sub("", without_fillers(speech)))).lstrip(", ")
    return text[0].upper() + text[1:] if any(map(str.isalnum, text)) else speech


def is_transcribed(sentences: Iterable[Sentence]) -> bool:
    """Typed text has speakers too, such as "Q:" and "A:", but no fillers, and every character of it may count."""
    return any(one.speaker and FILLER.search(one.verbatim) for one in sentences)


def tidied(answer: Iterable[SummarySentence], sentences: Sequence[Sentence]) -> Iterator[SummarySentence]:
    """Tidy each sentence that is taken from a source, and name its speaker where that changes."""
    taken: dict[object, Sentence] = {(one.citation,): one for one in sentences}
    transcribed = is_transcribed(sentences)
    governing = {line.citations for one in sentences for line in one.context}
    last, names = None, list[str]()
    for one in answer:
        source = taken.get(one.citations)
        # Headings join into one line above the sentence that follows, as in a quotation.
        if one.citations in governing and not source and (heading := split(one.text)[-1]).kind == "heading":
            names += [one.text[: heading.start], heading.headings[-1]]
            continue
        if source and one.text.endswith(source.verbatim):
            text = _as_written(source, source.speaker != last, transcribed)
            one, last = replace(one, text=one.text.removesuffix(source.verbatim) + text), source.speaker
        else:
            last = None
        yield replace(one, text=f"{label(names)}\n{one.text}", gap="\n\n") if names else one
        names = []


def _as_written(source: Sentence, new_speaker: bool, transcribed: bool) -> str:
    if not source.speaker:
        return as_prose(source.verbatim) if source.prose else source.verbatim
    text = without_speaker(source.verbatim, source.speaker)
    text = tidy(text) if transcribed else text
    return f"{source.speaker}: {text}" if new_speaker else text
