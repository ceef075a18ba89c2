"""The Python in the README and the manual runs."""

import re
import shlex
from pathlib import Path

import pytest
from langchain_core.language_models import FakeListChatModel
from llama_index.core.llms import MockLLM

from rag_filters.cli.main import main
from samples import Q

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.filterwarnings("ignore:This model has no calibration")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if "```python" in page.read_text()], ids=lambda page: page.name
)
def test_python_blocks_run(page, retriever, index):
    names = {"retriever": retriever, "index": index, "llm": MockLLM(), "chat_model": FakeListChatModel(responses=[Q])}
    for block in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
        exec(block, names)
    if "documents" in names:
        assert [document.id for document in names["documents"]] == ["d0"]
    if "response" in names:
        assert len(names["response"].source_nodes) == 1


def test_the_readme_shows_what_its_first_command_decides(capsys, monkeypatch):
    readme = PAGES[0].read_text()
    monkeypatch.chdir(ROOT)
    assert main(shlex.split(re.search(r"bin/rag-filters (filter .*)", readme)[1])) == 0

    def verdicts(text):
        return sorted(re.findall(r"^(keep|drop) +\S+ +(\w+)", text, re.MULTILINE))

    assert verdicts(capsys.readouterr().out) == verdicts(readme) != []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [heading.lower().replace(" ", "-") for heading in headings]
