"""Saving and opening folders: line ends, damage and kills."""

import hashlib
import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from filelock import FileLock
from safetensors.torch import load_file, save_file

from rag_filters import CrossAttentionFilter
from rag_filters.filtering.stored import read_filter
from rag_filters.models.hub import SHIPPED, Hub
from rag_filters.summarizing.stored import StoredSummarizer

load = CrossAttentionFilter.from_pretrained

STORED = Path(__file__).parents[1] / "stored"


def test_a_local_base_model_is_bundled(tiny, tiny_folder, tmp_path):
    tiny.save_pretrained(tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {path.name for path in tiny_folder.iterdir()}
    assert str(tiny_folder) not in (tmp_path / "rag_filters.json").read_text()


def test_saving_refuses_to_overwrite_someone_elses_model(tiny, stock_folder):
    with pytest.raises(FileExistsError, match="another model"):
        tiny.save_pretrained(stock_folder("bart"))


@pytest.mark.parametrize("method", ["query", "summary"])
def test_missing_or_damaged_weights_are_an_error(tiny_folder, tmp_path, method):
    path = shutil.copytree(tiny_folder, tmp_path / "model") / "model.safetensors"
    save_file({k: v.clone() for k, v in load_file(path).items() if "encoder.block.1." not in k}, path)
    with pytest.raises(ValueError, match=r"lacks .*block\.1"):
        load(path.parent, method=method)
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(OSError, match="damaged"):
        load(path.parent, method=method)


@pytest.mark.parametrize("pattern", ["tokenizer.json", "config.json", "step-*", "rag_filters.json"])
def test_a_truncated_file_is_named(tiny_folder, tmp_path, pattern):
    (path,) = shutil.copytree(tiny_folder, tmp_path / "model").glob(pattern)
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(OSError, match=f"{pattern}.* is damaged"):
        load(path.parent)


def with_crlf(source, target):
    for path in shutil.copytree(source, target).rglob("*"):
        if path.suffix in (".json", ".md"):
            path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    return target


def names(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*")}


FILTERS = sorted(path.parent for folder in (SHIPPED, STORED) for path in folder.glob("*/rag_filters.json"))


@pytest.mark.parametrize("source", FILTERS, ids=lambda path: path.name)
def test_a_checkout_with_windows_line_ends_opens_and_saves_under_the_same_names(source, tmp_path):
    folder = with_crlf(source, tmp_path / "model")
    read_filter(folder).save(folder)
    assert names(folder) == names(source)


@pytest.mark.parametrize("source", ["base", "multilingual", STORED / "summarizer-format-1"])
def test_so_does_a_summarizer_with_its_parts(source, tmp_path):
    StoredSummarizer.open(source, Hub()).save(tmp_path / "saved")
    folder = with_crlf(tmp_path / "saved", tmp_path / "model")
    StoredSummarizer.open(folder, Hub()).save(folder)
    assert names(folder) == names(tmp_path / "saved")


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n"])
def test_a_fingerprint_that_format_2_took_on_windows_passes_with_either_line_end(tmp_path, line_end):
    folder = with_crlf(STORED / "format-2", tmp_path / "model")
    table = json.loads((folder / "rag_filters.json").read_bytes())
    config, weights = sorted((folder / table["adapters"]["summary"]).iterdir())
    settings = json.dumps([table["base_model"], table["base_revision"], table["summary"]], sort_keys=True).encode()
    digest = hashlib.sha256(settings + config.read_bytes() + weights.read_bytes()).hexdigest()
    table["calibrations"]["summary"]["fingerprint"] = digest
    (folder / "rag_filters.json").write_text(json.dumps(table))
    config.write_bytes(config.read_bytes().replace(b"\r\n", line_end))
    assert read_filter(folder).calibrations["summary"].scores == table["calibrations"]["summary"]["scores"]


@pytest.mark.parametrize("over_a_filter", [False, True])
def test_the_next_save_clears_what_a_save_left_wherever_it_was_killed(tiny, tmp_path, monkeypatch, over_a_filter):
    old, killed = (replace(tiny._stored, head=tiny._stored.head + tail) for tail in (b"old", b"killed"))
    folder, kills = tmp_path / "model", []
    if over_a_filter:
        old.save(folder)

    def copied_first(step):
        """A kill leaves the folder as it is before some step."""
        return lambda *arguments: kills.append(shutil.copytree(folder, tmp_path / str(len(kills)))) or step(*arguments)

    with monkeypatch.context() as patch:
        for name in ("write_bytes", "rename", "replace", "unlink", "rmdir"):
            patch.setattr(Path, name, copied_first(getattr(Path, name)))
        killed.save(folder)
    tiny.save_pretrained(tmp_path / "expected")
    assert len(kills) > 6
    for left in kills:
        assert not over_a_filter or read_filter(left).head in (old.head, killed.head)
        tiny.save_pretrained(left)
        assert names(left) == names(tmp_path / "expected")


def test_a_save_that_is_still_running_keeps_its_files(tiny, tmp_path):
    (tmp_path / ".saving-live").mkdir()
    with FileLock(tmp_path / ".saving-live" / "lock"):
        tiny.save_pretrained(tmp_path)
        assert (tmp_path / ".saving-live").exists()


def test_no_model_can_be_fetched_in_these_tests():
    with pytest.raises(OSError, match=r"not in the local cache.*OfflineMode"):
        load("small")


@pytest.mark.parametrize("name", ["tiny", "Base", "not a name"])
def test_an_unknown_name_lists_the_shipped_ones(name):
    with pytest.raises(OSError, match=f"{name}.*'base', 'large', .*'small'"):
        load(name)
