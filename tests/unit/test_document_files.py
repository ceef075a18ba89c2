"""Reading documents from files and from standard input."""

import gzip
import io
import json
import tracemalloc

import pytest

from rag_filters import Passage
from rag_filters.data.documents import read_call
from samples import HIT, MISS

ROWS = [{"id": 1, "title": "Firing", "text": HIT}, {"text": MISS}]
EXPECTED = [Passage(HIT, "Firing", "1"), Passage(MISS)]


@pytest.fixture
def read(tmp_path, monkeypatch):
    def read(name, text):
        if name == "-":
            monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
        else:
            (tmp_path / name).write_bytes(gzip.compress(text.encode(), 1) if name.endswith(".gz") else text.encode())
        return [passage for _, passage in read_call([name if name == "-" else str(tmp_path / name)])]

    return read


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", json.dumps(ROWS)),
        ("a.JSON.gz", json.dumps(ROWS, indent=2)),
        ("a.json", "\n".join(map(json.dumps, ROWS))),
        ("-", "\n" + json.dumps(ROWS, indent=2)),
        ("a.csv", f"ID,Title,Text\r\n1,Firing,{HIT}\r\n,,{MISS}\r\n"),
        ("a.csv", f'Notes\n\ntext;title;id;"more\ncolumns"\n{HIT};Firing;1;a, text, b\n{MISS}\n'),
        ("a.tsv", f"id\ttitle\ttext\n1\tFiring\t{HIT}\n\t\t{MISS}\n"),
    ],
)
def test_a_list_of_documents(read, name, text):
    assert read(name, text) == EXPECTED


@pytest.mark.parametrize(
    ("name", "text"), [("a.json", '{"port": 80}'), ("a.json", '[{"body": "a"}]'), ("a.csv", "name,type\nbio,text\na,b")]
)
def test_other_data_is_one_document_with_a_warning(read, name, text):
    with pytest.warns(UserWarning, match="read as one document"):
        assert read(name, text) == [Passage(text)]


def test_a_row_with_no_text_is_named(read):
    with pytest.warns(UserWarning, match="no text, such as .* line 3"):
        assert read("a.csv", f"id,text\na,{HIT}\nb\n") == [Passage(HIT, id="a"), Passage("", id="b")]


@pytest.mark.parametrize("text", ["[1] Smith wrote it.", "[a link](page)", '["Quoted"] words'])
def test_prose_may_open_with_a_bracket(read, text):
    assert read("-", text) == [Passage(text)]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.json", '[{"text": "a"},\n{"text": ', "line 2: not valid JSON"),
        ("-", '["a", "b', "line 1: not valid JSON"),
        ("a.json", '[{"text": "a"}, {"body": "b"}]', "item 2: expected"),
        pytest.param("a.json", "[" * 200_000, "nested too deeply", id="deep"),
        pytest.param("-", '{"a":' * 200_000, "nested too deeply", id="deep lines"),
        pytest.param("a.jsonl", '"a"\n' * 10_001 + "{", "line 10001: .* 10,000 documents", id="many"),
    ],
)
def test_bad_input_is_named(read, name, text, cause):
    with pytest.raises(ValueError, match=cause):
        read(name, text)


@pytest.mark.parametrize(
    "texts",
    [
        ['"Open, they said', "Plain", 'The tile is 5"'],
        ['"Hello" he said', 'Never "closed'],
        ['"Only open', "Plain"],
    ],
)
@pytest.mark.parametrize("delimiter", "\t|")
def test_quotation_marks_in_an_unquoted_table_are_text(read, texts, delimiter):
    lines = ["text,id", *(f"{text.replace(',', '')},{number}" for number, text in enumerate(texts))]
    found = read("a.tsv", "\n".join(lines).replace(",", delimiter))
    assert [one.text for one in found] == [text.replace(",", "") for text in texts]


@pytest.mark.parametrize(
    ("name", "text"), [("a.tsv", 'id\ttext\ttitle\n1\t"a\n2\tb"\n'), ("a.csv", 'id,text,title\n1,"a,x\n2,b",y\n')]
)
def test_rows_that_may_have_been_joined_are_named(read, name, text):
    with pytest.warns(UserWarning, match="line 2: .* one row of all up to line 3"):
        assert len(read(name, text)) == 1


@pytest.mark.parametrize("suffix", ["txt", "jsonl", "json", "csv"])
def test_oversize_input_is_refused_before_it_is_all_in_memory(tmp_path, monkeypatch, suffix):
    monkeypatch.setattr("rag_filters.data.textfiles.MOST_UNPARSED", 2**20)
    (path := tmp_path / f"a.{suffix}.gz").write_bytes(gzip.compress(b"a" * 2**20) * 100)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="too large"):
            read_call([str(path)])
        assert tracemalloc.get_traced_memory()[1] < 10 * 2**20
    finally:
        tracemalloc.stop()


def test_the_size_limit_is_on_all_files_together(tmp_path, monkeypatch):
    monkeypatch.setattr("rag_filters.data.documents.MOST_CHARACTERS", 50)
    for name in "abc":
        (tmp_path / f"{name}.txt").write_text(HIT)
    with pytest.raises(ValueError, match=r"b\.txt: the input is too large"):
        read_call([str(tmp_path)])


@pytest.mark.parametrize(("name", "kind"), [("a.pdf", "a PDF"), ("a.DOCX", "a Word document")])
def test_a_document_format_is_named(tmp_path, name, kind):
    (tmp_path / name).write_bytes(b"%PDF-1.7")
    with pytest.raises(ValueError, match=f"is {kind}.*Extract its text"):
        read_call([str(tmp_path / name)])


def test_a_linked_folder_is_not_skipped_in_silence(tmp_path):
    (tmp_path / "a.md").write_text("Here.")
    (tmp_path / "loop").symlink_to(tmp_path, target_is_directory=True)
    with pytest.warns(UserWarning, match="linked folder.*loop"):
        assert len(read_call([str(tmp_path)])) == 1
