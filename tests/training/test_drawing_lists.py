"""The lists that a recipe draws."""

import json
import re
from pathlib import Path
from random import Random

import pytest

from rag_filters import Passage
from rag_filters.data.examples import Example
from rag_filters_training.common.recipes import read_recipe
from rag_filters_training.filter.generated import GENERATORS, identifiers
from rag_filters_training.filter.lists import TrainingList, draw_lists, soften
from rag_filters_training.filter.recipe import FilterRecipe, ListSource
from rag_filters_training.filter.sources import Data
from rag_filters_training.filter.variations import labelled, swapped
from rag_filters_training.labelled import lists
from samples import HIT, MISS, UNRELATED, Q
from training_lists import marked_file, write_lists


def draw(folder, *sources):
    return [one.example for one in draw_lists(sources, Data(folder, folder))]


def test_soft_labels_leave_a_known_positive_alone_and_are_cached(tmp_path):
    example = Example(Q, tuple(map(Passage, UNRELATED[:3])), (True, False, False))
    one = TrainingList(example, ListSource("x", 1, soft_labels=True))
    for judge in (lambda _: [-9.0, 2.0, -11.0], None):
        assert soften(one, judge, tmp_path).targets == pytest.approx([1, 0.5, 0], abs=0.01)


def test_more_lists_keep_the_earlier_ones(tmp_path):
    data = write_lists(tmp_path)

    assert draw(data, ListSource("a.jsonl", 8))[:5] == draw(data, ListSource("a.jsonl", 5))


def test_a_shortened_list_keeps_each_label_and_span_with_its_document(tmp_path):
    docs = [{"text": text, "relevant": False, "title": "Notes"} for text in UNRELATED]
    docs.insert(3, {"text": f"{MISS} {HIT}", "relevant": True, "title": "Kiln"})
    (tmp_path / "a.jsonl").write_text("\n".join([json.dumps({"query": Q, "docs": docs, "answers": [HIT[4:20]]})] * 20))
    drawn = draw(tmp_path, ListSource("a.jsonl", 20, documents=3, retitled=0.5))
    for one in drawn:
        marked = [
            (p.text[slice(*span)], label)
            for p, spans, label in zip(one.passages, one.evidence, one.relevant, strict=True)
            for span in spans
        ]
        assert (len(one.passages), marked) == (3, [(HIT, True)])
    assert {one.passages[0].title for one in drawn} == {"Kiln", None}


def test_a_list_whose_labels_rest_on_its_headings_keeps_them(tmp_path):
    row = {"query": Q, "kind": "heading", "docs": [{"text": HIT, "relevant": True, "source": "kiln.md"}]}
    (tmp_path / "a.jsonl").write_text(json.dumps(row))
    assert draw(tmp_path, ListSource("a.jsonl", 1, retitled=1))[0].passages[0].heading == "kiln"


def test_a_mixture_may_name_a_csv_file(tmp_path):
    (tmp_path / "a.csv").write_text(f'query,text,relevant\n{Q},"{HIT}",yes\n{Q},"{MISS}",no')
    assert draw(tmp_path, ListSource("a.csv", 5))[0].relevant == (True, False)


def test_the_evidence_of_every_written_contrast_lies_in_its_document():
    folder = Path(lists.__file__).parent / "contrasts"
    rows = [json.loads(line) for path in folder.glob("*.jsonl") for line in path.read_bytes().splitlines()]
    spans = [
        (row["sources"], span)
        for row in rows
        if "sources" in row
        for one in row["questions"]
        for span in one["evidence"]
    ]
    assert len(spans) > 500
    assert all(0 <= start < end <= len(sources[at]["text"]) for sources, (at, start, end) in spans)


def test_generated_labels_follow_from_the_text():
    pool = [Example(Q, (Passage(HIT), Passage(MISS)), (True, False))]
    for seed in range(30):
        example = identifiers(pool, Random(seed))
        (wanted,) = [word.strip("?") for word in example.query.split() if any(map(str.isdigit, word))]
        assert tuple(wanted in passage.text for passage in example.passages) == example.relevant
        for name, generate in GENERATORS.items():
            if name not in ("any_size", "several", "diluted"):
                assert sum(generate(pool, Random(seed)).relevant) == (name not in ("small_talk", "strays"))
        example = GENERATORS["diluted"](pool, Random(seed))
        long, alone, rest = (passage.text for passage in example.passages)
        assert (alone, example.relevant, len(long)) == (HIT, (True, True, False), len(f"{HIT} {rest}"))
        example = GENERATORS["several"](pool, Random(seed))
        assert example.query.count("kiln") == sum(example.relevant) > 1
        example = GENERATORS["any_size"](pool, Random(seed))
        assert all(HIT in one.text for one, label in zip(example.passages, example.relevant, strict=True) if label)


def test_a_recipe_adds_to_its_mixture_and_leaves_sources_out():
    table = {"model": "m", "mixture": "english"}
    whole = FilterRecipe.parse(dict(table)).sources
    changed = FilterRecipe.parse(table | {"left_out": ["terse"], "added": [{"name": "own.jsonl", "lists": 3}]}).sources
    assert changed == [*(source for source in whole if source.name != "terse"), ListSource("own.jsonl", 3)]


@pytest.mark.parametrize("name", ["base", "small", "large", "multilingual"])
def test_a_shipped_recipe_reads_no_test_split_and_validates_on_unseen_domains(name):
    recipe = read_recipe(name, "build", FilterRecipe.parse)
    trained, held = (
        {one.name for one in recipe.sources},
        {one.name for own in recipe.validation.values() for one in own},
    )
    assert not [one for one in (*trained, *held, *recipe.query_free_data) if re.search(r"\btest\b", one)]
    # The package's own splits hold whole collections apart, and a public set is one domain.
    assert {one.partition(".")[0] for one in held if "labelled/" not in one}.isdisjoint(
        one.partition(".")[0] for one in trained
    )


def test_a_near_miss_lacks_the_evidence_and_an_echo_only_repeats_the_question(tmp_path):
    path, text = marked_file(tmp_path, None)
    for kind, holds in (("near_misses", MISS), ("echoes", Q[:-1])):
        for one in draw(tmp_path, ListSource(path.name, 10, kind)):
            first, second, *_ = (passage.text for passage in one.passages)
            assert (first, holds in second, HIT in second) == (text, True, False)
            assert one.relevant[:2] == (True, False)


def test_a_follow_up_gets_its_earlier_turn_and_fiqa_stays_out(tmp_path):
    row = {
        "query": "And glazes?",
        "history": [{"role": "user", "content": Q}],
        "docs": [{"text": HIT, "relevant": True}],
    }
    (tmp_path / "a.jsonl").write_text("\n".join(json.dumps(row | {"corpus": name}) for name in ("govt", "fiqa")))
    (one,) = draw(tmp_path, ListSource("a.jsonl", 5, "conversations"))
    assert one.query == f"{Q} And glazes?"


@pytest.mark.parametrize("seed", range(20))
def test_only_the_relevant_one_of_a_mismatch_has_what_the_query_names(seed):
    query, text = "How hot is the K200?", "The K200 reaches 1300 degrees, and the K200 is quiet."
    one = swapped(query, text, [], Random(seed))
    (model,) = re.findall(r"K\d+", one.query)
    assert [passage.text.count(model) for passage in one.passages] == [2, 0]
    assert one.relevant == (True, False)
    right, wrong = labelled(Q, HIT, Random(seed)).passages
    assert HIT in right.text != wrong.text


def test_a_text_that_shares_no_name_or_number_gives_no_mismatch():
    assert swapped(Q, HIT, ["Finch"], Random(0)) is None


def test_a_crossed_list_takes_its_query_from_another_language_of_the_same_split(tmp_path):
    for name, query in {"en.validation": Q, "de.validation": "Wann?", "fr.test": "Quand ?"}.items():
        rows = [{"id": at, "query": f"{query}{at}", "docs": [{"text": f"{name}{at}", "relevant": True}]} for at in "12"]
        (tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    drawn = draw(tmp_path, ListSource("en.validation.jsonl", 5, "crossed"))
    found = {one.query: one.passages[0].text for one in drawn}
    assert found == {"Wann?1": "en.validation1", "Wann?2": "en.validation2"}
    with pytest.raises(FileNotFoundError, match="another language"):
        draw(tmp_path, ListSource("fr.test.jsonl", 5, "crossed"))
