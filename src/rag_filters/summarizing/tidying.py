"""Making a source's own sentences read well in a written answer: no markup, who speaks, and no stumbles."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from rag_filters.summarizing.hqfs.sources import FILLER, Sentence, without_fillers, without_speaker
from rag_filters.summarizing.results import SummarySentence
from rag_filters.text.quotations import as_prose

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
    last = None
    for one in answer:
        source = taken.get(one.citations)
        if not (source and one.text.endswith(source.verbatim)):
            heading = one.supported and one.text.rpartition("\n")[2].startswith("#")
            yield replace(one, text=re.sub(r"(?m)^#+ +", "", one.text) + ":", gap="\n\n") if heading else one
            last = None
            continue
        names, text = one.text.removesuffix(source.verbatim), source.verbatim
        if source.speaker:
            text = without_speaker(text, source.speaker)
            text = tidy(text) if transcribed else text
            text = text if source.speaker == last else f"{source.speaker}: {text}"
        elif source.prose:
            text = as_prose(text)
        yield replace(one, text=names + text)
        last = source.speaker
