"""Corpora in their public formats, and the samples built from them."""

import csv
import json
from collections import Counter
from dataclasses import replace
from random import Random
from statistics import fmean

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rag_filters_training.cli import main
from rag_filters_training.code.data import Corpus, Record, VariedCorpus, halves, read_records, split_records, tuning_set
from rag_filters_training.code.readings import fair_share
from rag_filters_training.code.recipe import NoiseRecipe
from rag_filters_training.code.tuning import detection_figures
from samples import write_corpus

TEXT, SUMMARY = "The kiln is hot. Do not open it.", "Keep the kiln shut."


def records(count, words=6):
    return [Record((" ".join(f"r{i}w{j}" for j in range(words)),), f"r{i}") for i in range(count)]


def origin(text):
    return text.partition("w")[0]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("own.jsonl", json.dumps({"documents": [TEXT], "summary": SUMMARY})),
        ("windows.jsonl", "\ufeff" + json.dumps({"documents": TEXT, "summary": SUMMARY}) + "\r\n\r\n"),
        ("cnndm.jsonl", json.dumps({"article": TEXT, "highlights": SUMMARY, "id": "x"})),
        ("cnndm.csv", f"id,Article,Highlights\n1,{TEXT},{SUMMARY}\n"),
        ("samsum.json", json.dumps([{"id": "1", "summary": SUMMARY, "dialogue": TEXT}], indent=2)),
        ("delve.json", json.dumps({"multi_doc": [TEXT], "abs": SUMMARY})),
    ],
)
def test_every_format_gives_the_same_record(tmp_path, name, content):
    (tmp_path / name).write_bytes(content.encode())
    assert read_records(tmp_path / name) == [Record((TEXT,), SUMMARY)]


def test_a_folder_of_stories(tmp_path):
    (tmp_path / "a.story").write_text(f"{TEXT}\n\n@highlight\n\nKiln hot\n\n@highlight\n\nKeep it shut\n")
    (record,) = read_records(tmp_path)
    assert (record.documents[0].strip(), " ".join(record.summary.split())) == (TEXT, "Kiln hot Keep it shut")


def test_s2orc_full_texts_give_related_work_with_the_cited_abstracts(tmp_path):
    def paragraph(section, *references):
        return {"section": section, "text": section, "cite_spans": [{"ref_id": one} for one in references]}

    papers = [{"paper_id": name, "abstract": [{"text": f"On {name}."}], "bib_entries": {}} for name in "abc"]
    papers[0]["bib_entries"] = {"B0": {"link": "b"}, "B1": {"link": "c"}, "B2": {"link": None}}
    papers[0]["body_text"] = [
        paragraph("Related Work", "B0", "B1", "B2", None),
        paragraph("Related, with one citation", "B0"),
        paragraph("Method", "B0", "B1"),
    ]
    (tmp_path / "s2orc.jsonl").write_text("\n".join(map(json.dumps, papers)))
    assert read_records(tmp_path / "s2orc.jsonl") == [Record(("On b.", "On c."), "Related Work")]


def test_a_csv_cell_may_be_a_whole_book(tmp_path):
    with (tmp_path / "long.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("dialogue", "summary"), ("word\n" * 40_000, SUMMARY)])
    assert len(read_records(tmp_path / "long.csv")[0].documents[0].split()) == 40_000


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"text": TEXT}, '"documents" and "summary"'),
        ({"documents": [TEXT, " "], "summary": SUMMARY}, "none may be blank"),
        ({"documents": [3], "summary": SUMMARY}, "list of strings"),
        ({"documents": [TEXT], "summary": None}, '"summary" must'),
        ({"documents": ["word"], "summary": SUMMARY}, "two words"),
    ],
)
def test_a_bad_row_is_named_with_its_line(tmp_path, row, cause):
    (tmp_path / "rows.jsonl").write_text(json.dumps({"documents": [TEXT], "summary": SUMMARY}) + "\n" + json.dumps(row))
    with pytest.raises(ValueError, match=f"line 2: .*{cause}"):
        read_records(tmp_path / "rows.jsonl")


def test_a_sample_is_two_halves_in_order_with_distractors_from_two_others_in_any_slot():
    corpus = records(8)
    samples = Corpus(corpus).samples(900, Random(0))
    for sample in samples:
        own = [text for text, relevant in zip(sample.documents, sample.relevant, strict=True) if relevant]
        assert (" ".join(own),) == corpus[int(sample.summary[1:])].documents
        assert sorted(Counter(map(origin, sample.documents)).values()) == [1, 1, 2]
    assert len({sample.relevant for sample in samples}) == 6
    assert fmean(sample.relevant[0] for sample in samples) == pytest.approx(4 / 9, abs=0.05)


def test_varied_samples_have_every_size_and_at_most_half_distractors_each_from_its_own_row():
    samples = VariedCorpus(records(60, words=900), 20).samples(600, Random(0))
    for sample in samples:
        assert [origin(text) == sample.summary for text in sample.documents] == list(sample.relevant)
        assert len(set(map(origin, sample.documents))) == 1 + sample.relevant.count(False) <= 1 + sum(sample.relevant)
    assert {len(sample.documents) for sample in samples} == set(range(3, 21))
    assert fmean(all(sample.relevant) for sample in samples) == pytest.approx(0.15, abs=0.04)
    mixed = [([len(text.split()) for text in one.documents], one.relevant) for one in samples if not all(one.relevant)]
    assert fmean(detection_figures(*one)["auroc"] for one in mixed) == pytest.approx(0.5, abs=0.05)


def test_varied_distractors_favour_the_rows_own_domain_and_share_no_field():
    corpus = [replace(one, domain=str(at % 10), fields=frozenset({str(at % 3)})) for at, one in enumerate(records(300))]
    pairs = [
        (int(sample.summary[1:]), int(origin(text)[1:]))
        for sample in VariedCorpus(corpus, 4).samples(300, Random(0))
        for text, relevant in zip(sample.documents, sample.relevant, strict=True)
        if not relevant
    ]
    assert fmean(own % 10 == other % 10 for own, other in pairs) == pytest.approx(0.64, abs=0.1)
    assert all(own % 3 != other % 3 for own, other in pairs)


def test_varied_samples_cannot_be_the_papers():
    with pytest.raises(ValueError, match="most_documents"):
        tuning_set(split_records(records(40)), "samsum", replace(NoiseRecipe.read("cpu"), most_documents=8))


def test_corpus_groups_passages_by_title_or_else_by_their_query(tmp_path):
    texts = [f"Passage {n} opens. " + "It goes on. " * 20 for n in range(6)]
    docs = [{"text": text, "title": "Kilns" * (n < 2), "relevant": n in (2, 3)} for n, text in enumerate(texts)]
    (tmp_path / "lists.jsonl").write_text(json.dumps({"query": "kiln", "docs": docs}))
    assert main(["corpus", str(tmp_path / "lists.jsonl"), "--documents=3", f"--out={tmp_path / 'rows.jsonl'}"]) == 0
    rows = read_records(tmp_path / "rows.jsonl")
    assert sorted(row.summary for row in rows) == [f"Passage {n} opens." for n in range(6)]
    assert {frozenset(map(texts.index, row.documents)) for row in rows if row.documents[1:]} == {
        frozenset({0, 1}),
        frozenset({2, 3}),
    }
    assert {row.domain for row in rows} == {"lists.jsonl"}


def test_samsum_takes_distractors_from_the_other_half():
    samples = Corpus(records(10), "samsum").samples(50, Random(0))
    pairs = {(origin(text), label) for s in samples for text, label in zip(s.documents, s.relevant, strict=True)}
    assert len(pairs) == 10


def test_cnndm_takes_short_articles_and_chunks_of_long_ones():
    corpus = records(6, words=499)[:3] + records(6, words=760)[3:]
    for sample in Corpus(corpus, "cnndm").samples(10, Random(0)):
        lengths = [
            len(text.split()) for text, label in zip(sample.documents, sample.relevant, strict=True) if not label
        ]
        assert (sample.summary in ("r0", "r1", "r2"), lengths) == (True, [250, 250])


def test_cnndm_chunks_end_with_a_sentence():
    long = [Record((f"Row {n} has seven words in it. " * 110,), "long") for n in range(3)]
    (sample,) = Corpus(records(3, words=499) + long, "cnndm").samples(1, Random(0))
    assert [text[-1] for text, label in zip(sample.documents, sample.relevant, strict=True) if not label] == ["."] * 2


def test_distractors_share_no_field_and_no_document():
    own = Record(("a", "b"), "own", frozenset({"clay"}))
    corpus = [own, Record(("c", "d"), "", frozenset({"clay", "art"})), Record(("a", "e"), ""), *records(2)]
    for seed in range(20):
        assert sorted(map(origin, Corpus(corpus).distractors(own, 2, Random(seed)))) == ["r0", "r1"]
    with pytest.raises(ValueError, match="only 1 other"):
        Corpus(corpus[:-1]).distractors(own, 2, Random(0))


@pytest.mark.parametrize("count", [4, 6, 29, 100])
def test_held_out_documents_never_train_whatever_the_order_or_the_repeats(count):
    corpus = records(count)
    split = split_records([*corpus, *(Record(record.documents, "again") for record in corpus)])
    train, validation, tuning = ({record.documents for record in part} for part in split)
    assert len(train | validation | tuning) == count
    assert not train & (validation | tuning)
    assert {record.documents for record in split_records(corpus[::-1]).tuning} == tuning


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.sampled_from(["kiln", "hot.", "A:", "\n", "  ", "?"]), max_size=12))
def test_halves_lose_no_word(words):
    text = " ".join(["first", *words, "last"])
    first, second = halves(text)
    assert first.split() and second.split() and first.split() + second.split() == text.split()  # noqa: PT018


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(st.integers(1, 99), min_size=1, max_size=6), st.integers(6, 300))
def test_documents_share_the_room_and_waste_none(lengths, room):
    longest = fair_share(lengths, room)
    used = sum(min(length, longest) for length in lengths)
    assert min(sum(lengths), room - len(lengths)) <= used <= room


def test_four_rows_are_enough_and_three_are_refused():
    recipe = NoiseRecipe.read("cpu")
    assert [len(sample.documents) for sample in tuning_set(split_records(records(4)), None, recipe)] == [4] * 4
    with pytest.raises(ValueError, match="at least 4 different rows"):
        split_records(records(3) * 2)


def test_the_noise_command_writes_every_set(tmp_path):
    data, other = write_corpus(tmp_path / "data.jsonl"), tmp_path / "news.jsonl"
    other.write_text("\n".join(json.dumps({"article": r.documents[0], "highlights": "x"}) for r in records(4)))
    assert main(["noise", f"--data={data}", f"--test={data}", f"--other={other}", f"--out={tmp_path / 'out'}"]) == 0
    sets = {p.stem: list(map(json.loads, p.read_text().splitlines())) for p in (tmp_path / "out").iterdir()}
    assert set(sets) == {"train", "validation", "tuning", "test.in-domain", "test.from-news", "test.random"}

    def distractors(name):
        return [
            text
            for row in sets[name]
            for text, label in zip(row["documents"], row["relevant"], strict=True)
            if not label
        ]

    assert all(text.startswith("r") for text in distractors("test.from-news"))
    assert fmean(len(text.split()) for text in distractors("test.random")) == pytest.approx(151, abs=10)


@pytest.mark.parametrize(
    ("name", "corpus", "rate", "batch"),
    [
        ("paper-bart-base", "samsum", 3e-5, 8),
        ("paper-bart-base", "delve", 3e-5, 16),
        ("paper-bart-large", "cnndm", 3e-5, 4),
        ("paper-bart-large", "s2orc", 3e-5, 8),
        ("paper-t5-base", "s2orc", 2e-4, 12),
        ("paper-t5-large", "delve", 1e-4, 6),
    ],
)
def test_the_papers_recipes(name, corpus, rate, batch):
    recipe = NoiseRecipe.read(name, corpus)
    assert (recipe.learning_rate, recipe.batch_size, recipe.epochs, recipe.warm_up_steps) == (rate, batch, 15, 200)


def test_the_small_reproduction_has_no_guidance_and_its_ablation_differs_in_distractors_and_length_alone():
    recipe = NoiseRecipe.read("paper-t5-small")
    assert (recipe.samples, recipe.attention_weight, recipe.anchored, recipe.lora_rank) == (0, 0, False, 0)
    assert NoiseRecipe.read("paper-t5-small-ablation") == replace(recipe, distractors=0, epochs=1)
