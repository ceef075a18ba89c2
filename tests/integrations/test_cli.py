import gzip
import io
import json
from pathlib import Path

import pytest

from rag_filters import CrossAttentionFilter, FilterResult, Passage, ScoredPassage
from rag_filters.cli.main import main
from samples import CHINESE, HIT, MISS, Q

LABELLED = Path(__file__).parents[2] / "examples" / "labelled.jsonl"


@pytest.fixture
def run(capsys, monkeypatch):
    def run(command, *arguments, stdin=b"", status=0):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        found = main([command, "--model", "small", *map(str, arguments)])
        output = capsys.readouterr()
        assert found == status, output.err
        return output

    return run


def texts(output):
    found = json.loads(output.out)
    return [[document["text"] for document in found[name]] for name in ("kept", "dropped")]


def test_a_folder_of_text_markdown_and_jsonl(run, tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub" / "kiln.MD").write_text(HIT)
    (tmp_path / "otters.txt").write_text(MISS)
    (tmp_path / "more.jsonl").write_text(json.dumps({"text": "Basalt is a rock.", "id": 7}))
    (tmp_path / "photo.png").write_bytes(b"\x89PNG")
    (tmp_path / ".hidden.txt").write_text(HIT)
    output = run("filter", Q, tmp_path, "--json", "--order", "input")
    assert texts(output) == [[HIT], ["Basalt is a rock.", MISS]]
    assert json.loads(output.out)["dropped"][0]["id"] == "7"
    assert "Skipped 1 file" in output.err


def test_standard_input_is_text_or_jsonl(run):
    assert texts(run("filter", Q, "--json", stdin=HIT.encode())) == [[HIT], []]
    lines = "\n".join(json.dumps({"text": text}) for text in (MISS, HIT))
    assert texts(run("filter", Q, "-", "--json", stdin=lines.encode())) == [[HIT], [MISS]]
    assert texts(run("filter", Q, "--json", "--model", "./missing")) == [[], []]


def test_the_table_shows_text_as_text(run, tmp_path):
    path = tmp_path / "docs.jsonl"
    path.write_text("\n".join(json.dumps(text) for text in ["[/bold] \x1b[2J otters \ud800", HIT, CHINESE]))
    output = run("filter", Q, path)
    _, first, second, third, summary = output.out.splitlines()
    assert (first.split()[0], second.split()[:2], third.split()[0]) == ("keep", ["keep", "unscored"], "drop")
    assert "[/bold] ?[2J otters ?" in third
    assert summary.startswith("Kept 2 of 3")
    assert output.err.startswith("rag-filters: warning: The model cannot read")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b'{"text": "a"}\n\n{"text": ', "line 3: not valid JSON"),
        pytest.param(b"[" * 200_000, "line 1: the JSON is nested too deeply", id="deep"),
        (b'{"body": "a"}', 'line 1: expected an object whose "text"'),
        (b'{"text": "caf\xe9"}', "not UTF-8"),
        ('{"text": "a"}'.encode("utf-16-le"), "not UTF-8"),
    ],
)
def test_a_bad_file_is_one_line_of_error(run, tmp_path, content, cause):
    (tmp_path / "bad.jsonl").write_bytes(content)
    (line,) = run("filter", Q, tmp_path, status=1).err.splitlines()
    assert "bad.jsonl" in line
    assert cause in line


def test_bad_paths_and_options_are_named(run):
    assert "nowhere.txt" in run("filter", Q, "nowhere.txt", status=1).err
    assert "not both" in run("filter", Q, "--recall", 0.9, "--threshold", 0.5, status=1).err
    assert "--limit" in run("evaluate", LABELLED, "--limit", 0, status=1).err


def test_evaluate_with_baselines(run):
    output = run("evaluate", LABELLED, "--baseline", "--json")
    scorers = json.loads(output.out)["sets"]["labelled"]["scorers"]
    assert list(scorers) == ["filter", "cross-encoder", "embeddings", "bm25", "length"]
    assert min(scorers[name]["auroc"] for name in ("filter", "cross-encoder")) > 0.8
    assert scorers["filter"]["recall"] == 1
    assert "4/4" in output.err


def test_a_file_as_windows_saves_it_gives_the_same_table(run, tmp_path):
    messy = LABELLED.read_text().replace("true", '"Yes"').replace("false", "0").replace("\n", "\r\n\r\n")
    (tmp_path / "messy.jsonl.gz").write_bytes(gzip.compress(messy.encode("utf-8-sig")))
    _, *rows = (line.split() for line in run("evaluate", LABELLED, tmp_path / "messy.jsonl.gz").out.splitlines())
    assert [row[:2] for row in rows] == [["labelled", "4"], ["messy", "4"], ["mean", "8"]]
    assert rows[0][2:] == rows[1][2:] == rows[2][2:]


def test_intervals_hold_their_figure(run):
    mean = json.loads(run("evaluate", LABELLED, "--intervals", "--json", "--threshold=0.5").out)["mean"]
    low, high = mean["intervals"]["filter"]["dropped"]
    assert low < mean["scorers"]["filter"]["dropped"] < high
    assert f"({100 * low:.1f}-{100 * high:.1f})" in run("evaluate", LABELLED, "--intervals", "--threshold=0.5").out


def test_the_controls_and_their_reasons(run, tmp_path):
    long = f"{HIT} It is fired every Tuesday at noon, and it cools for two days."
    (tmp_path / "a.json").write_text(json.dumps([HIT, HIT, long, {"text": MISS, "id": "law"}, "No.", "Yes."]))
    (tmp_path / "b.txt").write_text("Maybe.")
    words = {"type": "WordLevel", "vocab": {"?": 0}, "unk_token": "?"}
    (tmp_path / "words.json").write_text(json.dumps({"model": words, "pre_tokenizer": {"type": "WhitespaceSplit"}}))
    given = [Q, tmp_path / "a.json", tmp_path / "b.txt", "--dedupe", "--max-tokens=13"]
    given += [f"--tokenizer={tmp_path / 'words.json'}", "--pin=law", "--pin=4", f"--pin={tmp_path / 'b.txt'}"]
    found = json.loads(run("filter", *given, "--json").out)
    reasons = [row["reason"] for row in sorted(found["kept"] + found["dropped"], key=lambda row: row["index"])]
    assert reasons == ["relevant", "duplicate", "budget", "pinned", "pinned", "irrelevant", "pinned"]
    assert "Kept 4 of 7" in run("explain", *given, f"--out={tmp_path / 'a.html'}").out


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--pin=1"], "--pin 1 is not"),
        (["--tokenizer=a.json"], "--max-tokens"),
        (["--tokenizer=a.json", "--max-tokens=5"], "'a.json' cannot be loaded"),
    ],
)
def test_bad_controls_are_named(run, flags, cause):
    assert cause in run("filter", Q, *flags, stdin=HIT.encode(), status=1).err


def test_a_list_with_no_answer(run, monkeypatch):
    result = FilterResult((ScoredPassage(0, Passage(MISS), 0.4, 0.0),), 0.1, answerability=0.02, _answered=False)
    monkeypatch.setattr(CrossAttentionFilter, "filter", lambda *_, **__: result)
    _, row, summary = run("filter", Q, stdin=MISS.encode()).out.splitlines()
    assert row.split()[:4] == ["drop", "0.400", "stdin", "no_answer"]
    assert summary.endswith("The answerability is 0.020.")
    found = json.loads(run("filter", Q, "--json", stdin=MISS.encode()).out)
    assert (found["answerability"], found["dropped"][0]["reason"]) == (0.02, "no_answer")


def test_file_names_reach_the_terminal_without_their_escapes(run, tmp_path, capsys):
    name = "a\x1b[2J\n\x9bb"
    (tmp_path / f"{name}.png").touch()
    (tmp_path / f"{name}.txt").write_bytes(b"\xff")
    (tmp_path / f"{name}.jsonl").write_text(LABELLED.read_text().splitlines()[0])
    outputs = [run("filter", Q, tmp_path, status=1), run("evaluate", tmp_path / f"{name}.jsonl")]
    with pytest.raises(SystemExit):
        main(["download", name])
    shown = "".join(one.out + one.err for one in [*outputs, capsys.readouterr()])
    assert shown.count("a?[2J ?b") == 5
    assert not {"\x1b", "\x9b"} & set(shown)
