"""The HTML views. The slow tests need a `chromium` on the path, or `playwright install chromium`."""

import json
import shutil
from html.parser import HTMLParser

import pytest

from rag_filters import Passage
from rag_filters.cli.main import main
from samples import HANDBOOK_FILE, HIT, MISS, Q

MARKUP = "</p></style><script>window.ran = 1</script><img src=x onerror='window.ran = 1'> &amp; \"$a$\""
EXAMPLES = HANDBOOK_FILE.parent


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def test_a_result_shows_markup_as_text(small):
    view = Parsed(small.filter(Q, [Passage(f"{HIT} {MARKUP}", MARKUP, MARKUP), MISS], prune=True)._repr_html_())
    assert view.text.count(MARKUP) == 3
    assert view.tags.isdisjoint({"script", "img"})
    assert {"mark", "input"} <= view.tags


def test_a_summary_shows_markup_as_text(summarizer):
    summary = summarizer.summarize([Passage(f"{HIT} {MARKUP}", id=MARKUP)], Q, mode="extractive")
    view = Parsed(summary._repr_html_())
    assert view.text.count(MARKUP) >= 2
    assert view.tags.isdisjoint({"script", "img"})


def test_explain_does_not_overwrite_its_input(tmp_path, capsys):
    (path := tmp_path / "a.txt").write_text(HIT)
    assert main(["explain", Q, str(path), f"--out={path}"]) == 1
    assert (path.read_text(), "a.txt" in capsys.readouterr().err) == (HIT, True)


def test_evaluate_draws_a_plot(tmp_path):
    assert main(["evaluate", str(EXAMPLES / "labelled.jsonl"), "--model=small", f"--plot={tmp_path / 'a.png'}"]) == 0
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


@pytest.fixture
def tab():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()


@pytest.mark.slow
@pytest.mark.parametrize(("scheme", "ink"), [("light", "rgb(0, 0, 0)"), ("dark", "rgb(255, 255, 255)")])
def test_the_page_in_a_browser(tab, tmp_path, scheme, ink):
    texts, page, fetched = [f"{HIT} {MARKUP}", MISS], tmp_path / "page.html", []
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, texts)))
    assert main(["explain", Q, str(tmp_path / "a.jsonl"), "--model=small", f"--out={page}"]) == 0
    tab.on("request", lambda request: fetched.append(request.url))
    tab.emulate_media(color_scheme=scheme)
    tab.goto(page.as_uri())
    assert (fetched, tab.evaluate("window.ran")) == ([page.as_uri()], None)
    assert tab.locator(".body").all_text_contents() == texts
    assert tab.locator("mark").last.evaluate("mark => getComputedStyle(mark).color") == ink
    assert tab.locator(".verdict").all_text_contents() == ["kept", "dropped"]
    for key, verdict in (("Home", "kept"), ("End", "dropped")):
        tab.get_by_role("slider").press(key)
        assert tab.locator(".verdict").all_text_contents() == [verdict] * 2


@pytest.mark.slow
def test_a_citation_leads_to_its_source(tab, tmp_path):
    assert main(["summarize", Q, str(HANDBOOK_FILE), "--mode=extractive", f"--html={tmp_path / 'a.html'}"]) == 0
    tab.goto((tmp_path / "a.html").as_uri())
    tab.get_by_role("link").click()
    assert tab.locator(":target").text_content() == HIT
