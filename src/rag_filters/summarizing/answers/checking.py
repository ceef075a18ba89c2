"""Whether the sources bear a sentence out. Shared words propose its citations, and an entailment model decides."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from rag_filters.summarizing.answers.extracts import with_antecedent
from rag_filters.summarizing.hqfs.sources import Sentence, without_fillers
from rag_filters.summarizing.results import SummarySentence
from rag_filters.text.blocks import ITEM
from rag_filters.text.cleaning import clean
from rag_filters.text.markup import without_markup
from rag_filters.text.segments import split
from rag_filters.text.words import stem, stems, words

_MOST_CITED, _MOST_READ = 3, 5
# The chance of "Yes" that a sentence needs. A model is quick to believe one that has nearly all of its source's words.
_LEAST_BELIEF, _LEAST_FOR_COPY, _COPY = 0.2, 0.7, 0.9

_FIGURE = re.compile(r"(?:([<>≤≥±~]=?) ?)?((?<![\w.)%])[-+\u2212])?([$£€¥])?(?<![\w.])(\.?\d+(?:[.,:]\d+)*)( ?%)?")
_TOKEN = re.compile(r"[-\w./~\\=+]+")
# A flag, a path, or a name with a mark, a digit or a capital inside it. The model cannot read other scripts either.
_IDENTIFIER = re.compile(r"^--?[^\W\d]|^[~.]*/\w|_|[^\W\d]{2}\.[^\W\d]{2}|^[^\W\d]+\d|^[a-z]+[A-Z]|[^\W\0-\u024f]")
_CODE = re.compile(r"(?:```|~~~)[^\n`]*\n(.+?)(?:```|~~~|\Z)|`([^`]+)`", re.DOTALL)
# What numbers a sentence or cites a source is no part of what it states.
_SOURCE_MARK = re.compile(r"(?:(?<=[ .])\[\d{1,3}(?:, ?\d{1,3})*\])+(?=[.,;]?(?:\s|$))")

# Whether a premise implies a claim.
Judge = Callable[[str, str], bool]


def shared(premise: str, claim: str) -> float:
    """The share of a claim's content words that a premise has."""
    own = set(stems(claim))
    return len(own.intersection(stems(premise))) / len(own) if own else 1.0


def believed(belief: Callable[[str, str], float], premise: str, claim: str) -> bool:
    """The verdict on anyone's sentence, from an entailment model's chance."""
    return belief(premise, claim) >= (_LEAST_FOR_COPY if shared(premise, claim) >= _COPY else _LEAST_BELIEF)


def identifiers(text: str) -> set[str]:
    """The flags, paths and names from code in a cleaned text.

    >>> sorted(identifiers("Run git push --force, e.g. with max_size in ~/a.cfg."))
    ['--force', 'max_size', '~/a.cfg']
    """
    tokens = (part.rstrip(".") for token in _TOKEN.findall(text) for part in token.split("="))
    return {token for token in tokens if _IDENTIFIER.search(token)}


def _figures(text: str) -> Counter[tuple[str, str]]:
    """How often each number stands there with its signs, and once more with its unit if that is a symbol."""
    found = Counter(("", key) for word in words(text) if word.isalpha() and (key := stem(word)).isdigit())
    for bound, sign, currency, digits, percent in _FIGURE.findall(text):
        number = bound + sign.replace("\u2212", "-") + (stem(f"0{digits}").lstrip("0") or "0")
        found.update({("", number), (currency + percent.strip(), number)})
    return found


@dataclass(frozen=True)
class Checker:
    """Checks sentences against some sources."""

    sources: Sequence[Sentence]
    judge: Judge

    def __call__(self, text: str) -> Iterator[SummarySentence]:
        """Each sentence, item, row or block of code of a text, with its verdict."""
        done = 0
        for part in split(text):
            if any(map(str.isalnum, own := text[part.start : part.end])):
                yield self.sentence(own, text[done : part.start])
                done = part.end

    def sentence(self, text: str, gap: str | None = None) -> SummarySentence:
        """Try the fewest sources that have its words, and then those with their neighbours."""
        marker = ITEM.match(text)
        stated = _SOURCE_MARK.sub("", text[marker.end() if marker else 0 :])
        code = [clean(line) for found in _CODE.findall(stated) for line in "".join(found).splitlines()]
        claim = without_fillers(without_markup(clean(stated)))
        if same := next((one for one in self.sources if one.text == claim or one.verbatim == text), None):
            return SummarySentence(text, True, (same.citation,), gap)
        closest = self._covering(claim)
        # Where the closest sources give another figure, it does not help that a neighbour has the claim's.
        own, theirs = _figures(claim), _figures(" ".join(one.labelled for one in closest))
        swapped = own - theirs and _figures(" ".join(one.text for one in closest)) - own
        for cited in () if swapped else dict.fromkeys(filter(None, self._premises(closest))):
            premise = " ".join(one.labelled for one in cited)
            if _is_exact(claim, code, premise) and self.judge(premise, claim):
                return SummarySentence(text, True, tuple(one.citation for one in cited), gap)
        return SummarySentence(text, False, tuple(sorted(one.citation for one in closest)), gap)

    def _covering(self, claim: str) -> list[Sentence]:
        """Each source in turn has most of the claim's words that are still missing. Its figures only break ties."""
        needed, cited = set(stems(claim)), list[Sentence]()
        missing = {word for word in needed if not word[0].isdigit()}
        known = {one: own for one in self.sources if (own := needed.intersection([*one.stems, *stems(one.label)]))}
        while known and len(cited) < _MOST_CITED:
            best = max(known, key=lambda one: (len(known[one] & missing), len(known[one]), -len(one.stems)))
            # A further sentence that shares one word with the claim is a coincidence.
            if cited and (len(known[best]) < 2 or not known[best] & missing):
                break
            cited.append(best)
            missing -= known[best]
        return cited

    def _premises(self, closest: Sequence[Sentence]) -> Iterator[tuple[Sentence, ...]]:
        whole = {part for one in closest for part in with_antecedent(one, self.sources)}
        yield tuple(sorted(whole, key=lambda one: one.citation))
        # A paraphrase may share no word with its source.
        around = [self.sources[max(at - 1, 0) : at + 2] for at in map(self.sources.index, closest[:1])]
        wider = self.sources if len(self.sources) <= _MOST_READ else whole.union(*around)
        yield tuple(sorted(wider, key=lambda one: one.citation))


def _is_exact(claim: str, code: Sequence[str], premise: str) -> bool:
    """A model overlooks a changed digit or dash, so figures, signs, identifiers and code must be the source's own."""
    flags = tuple(f"-{name.lstrip('-')}" for name in identifiers(premise) if name.startswith("-"))
    glued = (token for token in _TOKEN.findall(claim) if token.rstrip(".").endswith(flags))
    return (
        _figures(claim) <= _figures(premise)
        and all(token.rstrip(".") in premise for token in glued)
        and identifiers(claim) <= identifiers(premise)
        and all(re.search(rf"(?<![\w-]){re.escape(line)}(?![\w-])", premise) for line in code if line)
    )
