"""Users' example files, and calibrating, adapting and labelling from the command line."""

import csv
import io
import json

import pytest

from rag_filters import CrossAttentionFilter, Passage
from rag_filters.cli.main import main
from rag_filters.data.examples import Example, read_examples
from rag_filters_training.cli import main as train
from rag_filters_training.filter.labelling import chunk
from samples import CHINESE, HIT, MISS, PAIRS, UNRELATED, Q

QUOTED = 'It costs 3,50; "cheap",\nthey say.'
ROWS = [
    ("query", "text", "title", "relevant"),
    (Q, HIT, "Firing", "1"),
    ("Price?", QUOTED, "", "1"),
    (Q, MISS, "", "0"),
]
EXPECTED = [
    Example(Q, (Passage(HIT, "Firing"), Passage(MISS)), (True, False)),
    Example("Price?", (Passage(QUOTED),), (True,)),
]


def table(rows=ROWS, **options):
    text = io.StringIO()
    csv.writer(text, **options).writerows(rows)
    return text.getvalue()


def write(path, pairs):
    """Examples of (query, relevant text, irrelevant text)."""
    path.write_text(table([ROWS[0], *((q, t, "", int(t == hit)) for q, hit, miss in pairs for t in (hit, miss))]))
    return path


@pytest.mark.parametrize(
    "content",
    [
        table(),
        "\ufeff" + table(delimiter=";"),
        table(delimiter="\t", lineterminator="\r"),
        "sep=;\r\n" + table(delimiter=";", quoting=csv.QUOTE_ALL),
        table(
            [
                ("Labels, March",),
                (),
                (" Query", "TEXT ", "Title", "Relevant"),
                ROWS[1],
                ("", "", " ", ""),
                *ROWS[2:],
                (),
            ]
        ),
        table([*ROWS[:2], *ROWS[:1], *ROWS[2:]]),
        table([(*row[::-1], "note" if row is ROWS[0] else "", "") for row in ROWS]),
        *(
            table().replace(",1\r", f",{yes}\r").replace(",0\r", f",{no}\r")
            for yes, no in (("Yes", "NO "), ("TRUE", "False"))
        ),
    ],
)
def test_a_table_as_people_save_it(tmp_path, content):
    (tmp_path / "labels.CSV").write_bytes(content.encode())
    assert read_examples(tmp_path / "labels.CSV") == EXPECTED


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (table([*ROWS, (Q, HIT, "", "maybe")]), "line 6: \"relevant\" must .* 'maybe'"),
        (table([*ROWS, (Q, HIT)]), 'line 6: "relevant" must'),
        (table([*ROWS, ("", HIT, "", "1")]), 'line 6: "query" is blank'),
        (table() + "a,b, and more,,1\n", "line 6: 5 cells under 4 columns"),
        (table() + 'a,"never closed,,1\nb,c,,0\n', "line 6: not valid CSV"),
        (table([("query", "text", "text", "relevant"), ROWS[1]]), "'text' twice"),
        (table(ROWS[1:]), "needs a header row with the columns query, text, relevant"),
        (table(ROWS[:1]), "no examples"),
    ],
)
def test_a_bad_table_is_named_with_its_line(tmp_path, content, cause):
    (tmp_path / "labels.csv").write_bytes(content.encode())
    with pytest.raises(ValueError, match=cause):
        read_examples(tmp_path / "labels.csv")


def test_a_json_array_of_examples(tmp_path):
    (tmp_path / "labels.json").write_text(json.dumps([example.as_row() for example in EXPECTED], indent=2))
    assert read_examples(tmp_path / "labels.json") == EXPECTED


def test_unquoted_tsv_loses_no_row(tmp_path):
    rows = [(Q, '"Fire it on Tuesday', "1"), (Q, MISS, "0"), ('"Tile', 'A tile of 5"', "0")]
    (tmp_path / "labels.tsv").write_text("\n".join(map("\t".join, [("query", "text", "relevant"), *rows])))
    found = [(one.query, passage.text) for one in read_examples(tmp_path / "labels.tsv") for passage in one.passages]
    assert found == [row[:2] for row in rows]


@pytest.mark.parametrize(("row", "cause"), [((CHINESE, HIT, MISS), "queries"), ((Q, CHINESE, MISS), "documents")])
def test_calibrate_names_what_it_cannot_read(tiny_folder, tmp_path, capsys, row, cause):
    path = write(tmp_path / "labels.csv", [(f"{row[0]} {n}", *row[1:]) for n in range(4)])
    assert main(["calibrate", str(path), f"--model={tiny_folder}", "--recall=0.8", f"--out={tmp_path / 'out'}"]) == 1
    error = capsys.readouterr().err.splitlines()[-1]
    assert f"error: The model cannot read 4 of the {cause}" in error
    assert error.count("cannot read") == 1


def test_calibrate_reports_what_the_saved_filter_drops(tmp_path, capsys):
    pairs = [(f"{query} ({n})", hit, UNRELATED[n]) for query, hit in PAIRS for n in range(2)]
    path = write(tmp_path / "labels.csv", pairs)
    model = "--model=cross-encoder/ms-marco-MiniLM-L6-v2"
    assert main(["calibrate", str(path), model, "--recall=0.8", f"--out={tmp_path / 'out'}", "--json"]) == 0
    report, saved = json.loads(capsys.readouterr().out), CrossAttentionFilter.from_pretrained(tmp_path / "out")
    results = [saved.filter(query, texts) for query, *texts in pairs]
    assert report["threshold"] == saved.filter("Why?", []).threshold
    assert report["dropped"] == sum(len(result.dropped) for result in results) / 20 == 0.55
    assert (report["queries"], report["recall"], report["irrelevant_dropped"], report["empty_lists"]) == (
        10,
        0.9,
        1,
        0.1,
    )


@pytest.mark.parametrize(("command", "name"), [(main, "calibrate"), (train, "adapt")])
def test_too_few_examples_are_refused_and_nothing_is_written(tmp_path, capsys, command, name):
    path = write(tmp_path / "labels.csv", [(Q, HIT, MISS)])
    assert command([name, str(path), "--model=small", "--recall=0.99", f"--out={tmp_path / 'out'}"]) == 1
    assert "at least 99 queries" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_adapting_learns_the_users_idea_of_relevance(small, tmp_path):
    def pair(query, text):
        return query, f"Current: {text}", f"Withdrawn: {text}"

    pairs = [pair(f"{query} ({n})", hit) for query, hit in PAIRS[1:] for n in range(8)]
    assert train(["adapt", str(write(tmp_path / "a.csv", pairs)), "--model=small", f"--out={tmp_path / 'out'}"]) == 0
    adapted, (query, *texts) = CrossAttentionFilter.from_pretrained(tmp_path / "out"), pair(Q, HIT)
    before, after = (one.filter(query, texts).raw_scores for one in (small, adapted))
    assert after[0] - after[1] > max(0, before[0] - before[1]) + 0.5
    assert adapted.filter(Q, [MISS]).kept == []


def test_an_adaptation_that_does_not_help_is_not_kept(small, tmp_path, capsys):
    (tmp_path / "wild.toml").write_text("learning_rate = 0.5\nbatch_lists = 1\nrecall = 0.8\ndropout = 0.9")
    path = write(tmp_path / "a.csv", [(query, hit, UNRELATED[n]) for n, (query, hit) in enumerate(PAIRS)])
    assert (
        train(["adapt", str(path), "--model=small", f"--recipe={tmp_path / 'wild.toml'}", f"--out={tmp_path / 'out'}"])
        == 0
    )
    assert "only calibrated" in capsys.readouterr().out
    assert CrossAttentionFilter.from_pretrained(tmp_path / "out")._stored.head == small._stored.head


def test_a_corpus_with_no_labels_gives_examples_to_calibrate_on(small, tmp_path):
    (tmp_path / "corpus").mkdir()
    for number, text in enumerate(UNRELATED):
        (tmp_path / "corpus" / f"{number}.md").write_text(text)
    out = tmp_path / "examples.jsonl"
    flags = ["--model=google/flan-t5-small", "--queries=12", "--documents=3", f"--out={out}"]
    assert train(["label", str(tmp_path / "corpus"), *flags]) == 0
    rows = list(map(json.loads, out.read_text().splitlines()))
    assert {(row["labels"], len(row["docs"]), sum(doc["relevant"] for doc in row["docs"])) for row in rows} == {
        ("model-labelled", 3, 1)
    }
    assert small.calibrate(rows, recall=0.7).report.irrelevant_dropped > 0.7


@pytest.mark.parametrize("text", [" ".join(UNRELATED), "\n\n".join(UNRELATED), " ".join(map(str, range(99)))])
def test_chunks_fit_and_lose_no_word(text):
    parts = [part.text.split() for part in chunk([Passage(text)], 20)]
    assert max(map(len, parts)) <= 20
    assert [word for part in parts for word in part] == text.split()


@pytest.mark.parametrize("command", [["label", "."], ["corpus", "a.jsonl"], ["queries", "--data=a.jsonl"]])
def test_no_command_writes_over_its_input(command, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (path := tmp_path / "a.jsonl").write_text(content := json.dumps({"text": HIT}))
    assert train([*command, "--out=./a.jsonl"]) == 1
    assert ("would overwrite an input" in capsys.readouterr().err, path.read_text()) == (True, content)
