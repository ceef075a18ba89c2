"""The lists that a recipe draws."""

import io
import json
import re
import tarfile
from random import Random

import pytest

from rag_filters import Passage
from rag_filters.data.examples import Example
from rag_filters_training.filter.generated import GENERATORS, identifiers
from rag_filters_training.filter.lists import TrainingList, draw_lists
from rag_filters_training.filter.mismatches import labelled, swapped
from rag_filters_training.filter.recipe import Recipe, Source
from rag_filters_training.filter.soft_labels import soften
from samples import HIT, MISS, UNRELATED, Q, filler
from training_lists import marked_file, write_lists


def test_a_manuals_heading_finds_its_section(tmp_path):
    sections = {f"Why {text[:-1].lower()}?": f"{text} See :func:`~care`. {filler(32)}" for text in UNRELATED[:5]}
    page = "".join(f"{heading}\n{'-' * len(heading)}\n\n.. note::\n{text}\n\n" for heading, text in sections.items())
    with tarfile.open(tmp_path / "kit-1.0.tar.gz", "w:gz") as archive:
        member = tarfile.TarInfo("kit-1.0/docs/faq.rst")
        member.size = len(page)
        archive.addfile(member, io.BytesIO(page.encode()))
    lists = draw_lists(Recipe((Source("kit-*.tar.gz", 5, "manual"),)), tmp_path)
    assert sorted(one.example.passages[0].text.split(" See care. ")[0] for one in lists) == sorted(UNRELATED[:5])
    assert {one.example.relevant for one in lists} == {(True, False, False, False)}


def test_soft_labels_leave_a_known_positive_alone_and_are_cached(tmp_path):
    example = Example(Q, tuple(map(Passage, UNRELATED[:3])), (True, False, False))
    one = TrainingList(example, Source("x", 1, soft_labels=True))
    for judge in (lambda _: [-9.0, 2.0, -11.0], None):
        assert soften(one, judge, tmp_path).targets == pytest.approx([1, 0.5, 0], abs=0.01)


def test_more_lists_keep_the_earlier_ones(tmp_path):
    data = write_lists(tmp_path)

    def draw(count):
        return [one.example for one in draw_lists(Recipe((Source("a.jsonl", count),)), data)]

    assert draw(8)[:5] == draw(5)


def test_generated_labels_follow_from_the_text():
    pool = [Example(Q, (Passage(HIT), Passage(MISS)), (True, False))]
    for seed in range(30):
        example = identifiers(pool, Random(seed))
        (wanted,) = [word.strip("?") for word in example.query.split() if any(map(str.isdigit, word))]
        assert tuple(wanted in passage.text for passage in example.passages) == example.relevant
        for name, generate in GENERATORS.items():
            if name not in ("any_size", "several"):
                assert sum(generate(pool, Random(seed)).relevant) == (name != "small_talk")
        example = GENERATORS["several"](pool, Random(seed))
        assert example.query.count("kiln") == sum(example.relevant) > 1
        example = GENERATORS["any_size"](pool, Random(seed))
        assert all(HIT in one.text for one, label in zip(example.passages, example.relevant, strict=True) if label)


@pytest.mark.parametrize("recipe", ["shipped", "real-work", "encoder", "multilingual", "multilingual-encoder"])
def test_the_shipped_recipe_reads_no_test_split(recipe):
    assert not [source.name for source in Recipe.read(recipe).sources if re.search(r"\btest\b", source.name)]


def test_a_near_miss_lacks_the_evidence_and_an_echo_only_repeats_the_question(tmp_path):
    path, text = marked_file(tmp_path, None)
    for kind, holds in (("near_misses", MISS), ("echoes", Q[:-1])):
        for one in draw_lists(Recipe((Source(path.name, 10, kind, whole=True),)), tmp_path):
            first, second, *_ = (passage.text for passage in one.example.passages)
            assert (first, holds in second, HIT in second) == (text, True, False)
            assert one.example.relevant[:2] == (True, False)


def test_a_follow_up_gets_its_earlier_turn_and_fiqa_stays_out(tmp_path):
    row = {
        "query": "And glazes?",
        "history": [{"role": "user", "content": Q}],
        "docs": [{"text": HIT, "relevant": True}],
    }
    (tmp_path / "a.jsonl").write_text("\n".join(json.dumps(row | {"corpus": name}) for name in ("govt", "fiqa")))
    (one,) = draw_lists(Recipe((Source("a.jsonl", 5, "conversations", whole=True),)), tmp_path)
    assert one.example.query == f"{Q} And glazes?"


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
    lists = draw_lists(Recipe((Source("en.validation.jsonl", 5, "crossed", whole=True),)), tmp_path)
    found = {one.example.query: one.example.passages[0].text for one in lists}
    assert found == {"Wann?1": "en.validation1", "Wann?2": "en.validation2"}
    with pytest.raises(FileNotFoundError, match="another language"):
        draw_lists(Recipe((Source("fr.test.jsonl", 5, "crossed"),)), tmp_path)


@pytest.mark.parametrize(("share", "lists"), [(0.01, [2, 20]), (0.5, [100, 100])])
def test_a_small_share_keeps_enough_lists_to_set_the_threshold(share, lists):
    recipe = Recipe((Source("taught", 200), Source("held", 200, trains="nothing", domain="manuals")))
    assert [source.lists for source in recipe.scaled(share).sources] == lists
