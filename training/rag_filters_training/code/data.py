"""Noise data: reading summarization corpora, and mixing their documents with distractors."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress, cycle, islice, pairwise
from pathlib import Path
from random import Random
from typing import Any, NamedTuple

from rag_filters.data.examples import Example
from rag_filters.data.textfiles import csv_rows, json_lines, plain_suffix, read_text
from rag_filters.text.cleaning import clean
from rag_filters.text.segments import split
from rag_filters_training.code.recipe import NoiseRecipe

# The keys of the documents and of the summary: ours, CNN/DailyMail's, SAMSum's, and those of Delve and S2ORC as
# they were published for related-work generation.
_FORMATS = (("documents", "summary"), ("article", "highlights"), ("dialogue", "summary"), ("multi_doc", "abs"))
_MIN_WORDS = 50


@dataclass(frozen=True)
class Record:
    """Documents and their summary. Records that share a field of study are never each other's distractors."""

    documents: tuple[str, ...]
    summary: str
    fields: frozenset[str] = frozenset()
    domain: str = ""


def read_records(path: Path) -> list[Record]:
    """Read JSONL, a JSON list or CSV, gzipped or not, or a folder of CNN/DailyMail `.story` files."""
    rows = list(_rows(path))
    if rows and isinstance(rows[0][1], Mapping) and "bib_entries" in rows[0][1]:
        records = list(_from_full_texts(rows))
    else:
        records = [_parse(row, where) for where, row in rows]
    if not records:
        raise ValueError(f"{path} holds no documents with a summary.")
    return records


def passage_records(examples: Sequence[Example], domain: str, count: int, most_documents: int) -> list[Record]:
    """Make records from passages that have no summaries. Each holds a passage, often followed by others of its group.

    That passage's first sentence stands in for a summary.
    """
    records, random = [], Random(domain)
    for title, group in _groups(examples):
        texts = [text for text in group if len(text.split()) >= _MIN_WORDS]
        for text in texts:
            partners = random.sample(texts, min(len(texts), most_documents - 1)) if random.random() < 0.7 else []
            summary, fields = text[: split(text)[0].end].strip(), frozenset([title] if title else [])
            records.append(Record(tuple(dict.fromkeys([text, *partners])), summary, fields, domain))
    if not records:
        raise ValueError(f"{domain} has no document of {_MIN_WORDS} words or more.")
    return random.sample(records, min(len(records), count))


def _groups(examples: Sequence[Example]) -> list[tuple[str, list[str]]]:
    """Group the passages that share a title or, if they have none, are relevant to the same query."""
    queries = {
        passage: example.query for example in examples for passage in compress(example.passages, example.relevant)
    }
    groups = defaultdict(list)
    for passage in dict.fromkeys(passage for example in examples for passage in example.passages):
        groups[passage.title or "", passage.title or queries.get(passage, passage.text)].append(passage.text)
    return [(title, texts) for (title, _), texts in groups.items()]


def _rows(path: Path) -> Iterable[tuple[str, Any]]:
    if path.is_dir():
        stories = ((story, read_text(story).split("@highlight")) for story in sorted(path.rglob("*.story")))
        return [(str(story), {"article": text, "highlights": "\n".join(points)}) for story, (text, *points) in stories]
    text = read_text(path)
    if plain_suffix(path) in (".csv", ".tsv"):
        return csv_rows(text, str(path), *_FORMATS)
    if not text.lstrip().startswith("["):
        return json_lines(text, str(path))
    try:
        return [(f"{path}, item {number}", row) for number, row in enumerate(json.loads(text), 1)]
    except json.JSONDecodeError as error:
        raise ValueError(f"{path}, line {error.lineno}: not valid JSON ({error.msg}).") from error


def _parse(row: object, where: str) -> Record:
    keys = next((keys for keys in _FORMATS if isinstance(row, Mapping) and all(key in row for key in keys)), None)
    if keys is None or not isinstance(row, Mapping):
        raise ValueError(f'{where}: expected an object with "documents" and "summary".')
    documents, summary, fields = _strings(row[keys[0]]), row[keys[1]], _strings(row.get("fields") or [])
    if not documents or not all(map(clean, documents)):
        raise ValueError(f'{where}: "{keys[0]}" must be a string or a list of strings, and none may be blank.')
    if not isinstance(summary, str) or not clean(summary):
        raise ValueError(f'{where}: "{keys[1]}" must be a string that is not blank.')
    if len(documents) == 1 and len(clean(documents[0]).split()) < 2:
        raise ValueError(f"{where}: a lone document is cut in two, so it needs at least two words.")
    return Record(documents, summary, frozenset(fields), str(row.get("domain", "")))


def _strings(value: object) -> tuple[str, ...]:
    values = [value] if isinstance(value, str) else value
    return tuple(values) if isinstance(values, list) and all(isinstance(item, str) for item in values) else ()


def _from_full_texts(papers: Sequence[tuple[str, Any]]) -> Iterator[Record]:
    """Read S2ORC's own release. A related-work paragraph summarizes the file's papers that it cites, if two or more."""
    abstracts: dict[str, str] = {}
    for where, paper in papers:
        try:
            abstracts[paper["paper_id"]] = " ".join(part["text"] for part in paper["abstract"]).strip()
        except (KeyError, TypeError) as error:
            raise ValueError(f'{where}: an S2ORC paper needs "paper_id" and an "abstract" of paragraphs.') from error
    for _, paper in papers:
        links = {reference: entry.get("link") for reference, entry in paper.get("bib_entries", {}).items()}
        for paragraph in paper.get("body_text", []):
            cited = (abstracts.get(links.get(span.get("ref_id")) or "") for span in paragraph.get("cite_spans", []))
            documents = tuple(dict.fromkeys(filter(None, cited)))
            if len(documents) >= 2 and "related" in (paragraph.get("section") or "").lower():
                yield Record(documents, paragraph["text"], frozenset(paper.get("mag_field_of_study") or ()))


_MIN_RECORDS, _MIN_POOL_RECORDS = 3, 10
_CNNDM_ARTICLE_WORDS, _CNNDM_CHUNK_WORDS, _CNNDM_MIN_CHUNK_WORDS = 500, 250, 150
_GIBBERISH_MEAN_SD = (151, 29)

# Takes a record and a count, and returns that many distractors, none of them from the record.
Distractors = Callable[[Record, int, Random], list[str]]

_MIN_DOCUMENTS = 3
_CLEAN_SHARE, _SAME_DOMAIN_SHARE = 0.15, 0.6
_MIN_WORDS_TO_CUT = 40

# A held-out record is used up to this many times, with new distractors each time.
_MAX_REUSES = 4


@dataclass(frozen=True)
class Sample:
    """Documents, which of them are relevant, and the summary of those."""

    documents: tuple[str, ...]
    relevant: tuple[bool, ...]
    summary: str


class CorpusSplit(NamedTuple):
    """Parts of a corpus. None shares a document with `train`."""

    train: list[Record]
    validation: list[Record]
    tuning: list[Record]


def split_records(records: Sequence[Record], held_out: Sequence[Record] = ()) -> CorpusSplit:
    """Hold out a tenth for the validation loss and a tenth for tuning, unless held-out records are given.

    The split depends on the content alone, so `summarizer` and `tune` agree on it whatever their recipes say.
    In a corpus of under 30 records, validation and tuning share up to three.
    """
    keys = sorted({record.documents for record in records})
    Random(0).shuffle(keys)
    if held_out:
        seen = {record.documents for record in held_out}
        return CorpusSplit([record for record in records if record.documents not in seen], [*held_out], [*held_out])
    if len(keys) <= _MIN_RECORDS:
        raise ValueError(f"The data needs at least 4 different rows, one of them to hold out, and it has {len(keys)}.")
    size = min(max(_MIN_RECORDS, len(keys) // 10), len(keys) - _MIN_RECORDS)
    parts = [keys[2 * size :], keys[size : 2 * size], keys[:size]]
    if len(keys) < 10 * _MIN_RECORDS:
        parts = [keys[size:], keys[:size], keys[:size]]
    return CorpusSplit(*([record for record in records if record.documents in part] for part in map(set, parts)))


def halves(text: str) -> tuple[str, str]:
    """Cut a text at the line or sentence end nearest its middle, or else between words.

    >>> halves("It rained. We stayed in. Then it stopped."), halves("no full stop here")
    (('It rained. We stayed in.', 'Then it stopped.'), ('no full', 'stop here'))
    """
    text = text.strip()
    cuts = [cut for cut in _gaps(text) if 0.2 < cut[0] / len(text) < 0.8]
    spaces = (space.span() for space in re.finditer(r"\s+", text))
    end, start = min(cuts or spaces, key=lambda cut: abs(cut[0] - len(text) / 2))
    return text[:end], text[start:]


def _gaps(text: str) -> list[tuple[int, int]]:
    """The start and end of each gap between consecutive sentences or dialogue turns."""
    return [(previous.end, following.start) for previous, following in pairwise(split(text))]


class Corpus:
    """The records that give relevant documents, and the texts that serve as distractors."""

    def __init__(self, records: Sequence[Record], kind: str | None = None, spare: Sequence[Record] = ()) -> None:
        """Divide the records into relevant ones and distractors, as the paper does for a corpus of that kind.

        In any other corpus each record serves as both. With under ten records, `spare` ones supply distractors too.
        """
        spare = spare if len(records) < _MIN_POOL_RECORDS else ()
        self.subjects, pool = list(records), list(records)
        if kind == "samsum":
            self.subjects, pool = self.subjects[::2], self.subjects[1::2]
        elif kind == "cnndm":
            self.subjects = [record for record in records if len(_words(record)) < _CNNDM_ARTICLE_WORDS]
            pool = [record for record in records if len(_words(record)) >= _CNNDM_ARTICLE_WORDS]
        elif kind in ("delve", "s2orc"):
            self.subjects = [record for record in records if len(record.documents) >= 2]
        pool += spare
        if not self.subjects or len(pool) < 2:
            raise ValueError(f"These {len(records)} rows are too few to build {kind or 'noise'} samples from.")
        self._pool = [(record, _chunks(record) if kind == "cnndm" else _parts(record)) for record in pool]

    def samples(
        self, count: int, random: Random, distractors: int = 2, source: Distractors | None = None
    ) -> list[Sample]:
        """Build samples, each with two relevant texts from one record and distractors at random positions."""
        built = []
        for record in in_turn(self.subjects, count, random):
            parts = _parts(record)
            first, second = (parts[i] for i in sorted(random.sample(range(len(parts)), 2)))
            slots: list[list[tuple[str, bool]]] = [[], [], []]
            for text in (source or self.distractors)(record, distractors, random):
                random.choice(slots).append((text, False))
            texts, labels = zip(*slots[0], (first, True), *slots[1], (second, True), *slots[2], strict=True)
            built.append(Sample(texts, labels, record.summary))
        return built

    def distractors(self, record: Record, count: int, random: Random) -> list[str]:
        """One text from each of `count` other records, which share no document and no field with this one."""
        picked: list[str] = []
        # A few draws are nearly always enough, and shuffling a large corpus for every sample would take hours.
        for draws in (min(len(self._pool), count + 8), len(self._pool)):
            eligible = [texts for other, texts in random.sample(self._pool, draws) if unrelated(other, record)]
            picked = list(dict.fromkeys(random.choice(texts) for texts in eligible))
            if len(picked) >= count:
                return picked[:count]
        raise ValueError(
            f"The row summarized as {record.summary[:60]!r} needs {count} distractors, and only {len(picked)} other "
            "rows of its split share no document and no field with it. Add more varied rows."
        )


def in_turn(records: Sequence[Record], count: int, random: Random) -> Iterator[Record]:
    """`count` records in a random order. None is repeated until all have been used."""
    return islice(cycle(random.sample(records, len(records))), count)


def unrelated(record: Record, other: Record) -> bool:
    """Whether two records may be each other's distractors."""
    return record.fields.isdisjoint(other.fields) and set(record.documents).isdisjoint(other.documents)


def random_words(records: Sequence[Record]) -> Distractors:
    """Gibberish of about 151 words, drawn from the words of these records."""
    words = [word for record in records for word in _words(record)]

    def draw(record: Record, count: int, random: Random) -> list[str]:
        return [
            " ".join(random.choices(words, k=max(1, round(random.gauss(*_GIBBERISH_MEAN_SD))))) for _ in range(count)
        ]

    return draw


def _words(record: Record) -> list[str]:
    return " ".join(record.documents).split()


def _parts(record: Record) -> tuple[str, ...]:
    return record.documents if len(record.documents) > 1 else halves(record.documents[0])


def _chunks(record: Record) -> tuple[str, ...]:
    """Split a record into runs of whole sentences, of about 250 words each.

    A fixed size, or a cut mid-sentence, would mark the chunks as distractors.
    """
    chunks: list[list[str]] = [[]]
    text, size = " ".join(record.documents), _CNNDM_CHUNK_WORDS
    # `split` also cuts a very long sentence between two words. Skip those gaps, which end no sentence.
    edges = [0, *(start for end, start in _gaps(text) if not text[end - 1].isalnum()), len(text)]
    sentences = (text[start:end].split() for start, end in pairwise(edges))
    for sentence in (words[first : first + size] for words in sentences for first in range(0, len(words), size)):
        if chunks[-1] and len(chunks[-1]) + len(sentence) / 2 > size:
            chunks.append([])
        chunks[-1] += sentence
    if len(chunks) > 1 and len(chunks[-1]) < _CNNDM_MIN_CHUNK_WORDS:
        chunks.pop()
    return tuple(map(" ".join, chunks))


class VariedCorpus:
    """Builds lists of varied length. Each record supplies one sample's relevant documents, and others' distractors."""

    def __init__(self, records: Sequence[Record], most_documents: int) -> None:
        """Take the records, and the length of the longest list to build."""
        self.subjects, self._max_documents = list(records), most_documents
        self._by_domain = defaultdict(list)
        for record in records:
            self._by_domain[record.domain].append(record)

    def samples(self, count: int, random: Random, distractors: int = 2) -> list[Sample]:
        """Build samples, mostly short. Up to half of each is distractors, or none if `distractors` is 0."""
        built = []
        for record in in_turn(self.subjects, count, random):
            size = int(math.exp(random.uniform(math.log(_MIN_DOCUMENTS), math.log(self._max_documents + 1))))
            noise = 0 if random.random() < _CLEAN_SHARE or not distractors else random.randint(1, size // 2)
            relevant = pieces(record, size - noise)
            others = self._unrelated_records(record, min(noise, len(relevant)), random)
            labelled = [(text, True) for text in relevant] + [
                (random.choice(pieces(other, len(relevant))), False) for other in others
            ]
            texts, labels = zip(*random.sample(labelled, len(labelled)), strict=True)
            built.append(Sample(texts, labels, record.summary))
        return built

    def _unrelated_records(self, record: Record, count: int, random: Random) -> list[Record]:
        """Draw up to `count` records that are unrelated to this one and to each other."""
        picked = [record]
        for _ in range(count):
            pool = self._by_domain[record.domain] if random.random() < _SAME_DOMAIN_SHARE else self.subjects
            drawn = random.sample(pool, min(len(pool), 8))
            picked += [candidate for candidate in drawn if all(unrelated(candidate, other) for other in picked)][:1]
        return picked[1:]


def pieces(record: Record, count: int) -> list[str]:
    """A record's first `count` documents. If it has too few, keep halving the longest until that is too short to cut.

    >>> pieces(Record(("a b", "c d", "e f"), ""), 2), pieces(Record(("a b c d",), ""), 3)
    (['a b', 'c d'], ['a b', 'c d'])
    """
    texts = list(record.documents[:count])
    while len(texts) < count:
        longest = max(range(len(texts)), key=lambda index: len(texts[index].split()))
        if len(texts) > 1 and len(texts[longest].split()) < _MIN_WORDS_TO_CUT:
            break
        texts[longest : longest + 1] = halves(texts[longest])
    return texts


def training_sets(split: CorpusSplit, kind: str | None, recipe: NoiseRecipe) -> tuple[list[Sample], list[Sample]]:
    """The samples to train on, and those that the validation loss is measured on."""
    train, validation = _corpus(split.train, kind, recipe), _corpus(split.validation, kind, recipe, split.train)
    size = min(recipe.validation_samples, len(validation.subjects))
    return (
        train.samples(recipe.samples or len(train.subjects), Random(f"{recipe.seed} train"), recipe.distractors),
        validation.samples(size, Random(f"{recipe.seed} validation"), recipe.distractors),
    )


def tuning_set(split: CorpusSplit, kind: str | None, recipe: NoiseRecipe) -> list[Sample]:
    """In-domain samples to choose alpha, beta and delta on, and to train the baselines on."""
    corpus = _corpus(split.tuning, kind, recipe, split.train)
    return corpus.samples(_detection_size(corpus, recipe), Random(f"{recipe.seed} tuning"))


def detection_sets(
    records: Sequence[Record], others: Mapping[str, Sequence[Record]], kind: str | None, recipe: NoiseRecipe
) -> dict[str, list[Sample]]:
    """Test sets of equal size, with distractors in-domain and, if there are `others`, from each and of random words."""
    corpus = Corpus(records, kind)
    sources: dict[str, Distractors] = {"in-domain": corpus.distractors}
    sources |= {f"from-{name}": Corpus(other).distractors for name, other in others.items()}
    if others:
        sources["random"] = random_words([record for part in (records, *others.values()) for record in part])
    size = _detection_size(corpus, recipe)
    return {name: corpus.samples(size, Random(f"{recipe.seed} test"), source=draw) for name, draw in sources.items()}


def _corpus(
    records: Sequence[Record], kind: str | None, recipe: NoiseRecipe, spare: Sequence[Record] = ()
) -> Corpus | VariedCorpus:
    if recipe.most_documents and kind:
        raise ValueError("--corpus builds the paper's samples, so it takes no recipe with most_documents.")
    return VariedCorpus(records, recipe.most_documents) if recipe.most_documents else Corpus(records, kind, spare)


def _detection_size(corpus: Corpus | VariedCorpus, recipe: NoiseRecipe) -> int:
    return min(recipe.detection_samples, _MAX_REUSES * len(corpus.subjects))
