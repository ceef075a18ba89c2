"""The HTML views. The slow tests need a `chromium` on the path, or `playwright install chromium`."""

import json
import shutil
from dataclasses import replace
from html.parser import HTMLParser

import pytest

from rag_filters import FilterResult, Passage, ScoredPassage
from rag_filters.cli.main import main
from rag_filters.display.pages import page as whole_page
from rag_filters.filtering.copies import Copies
from rag_filters.filtering.selection import Candidate, Cut, Selection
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


@pytest.mark.parametrize("given", ["docs/a.txt", "docs", "link.txt", None])
def test_explain_does_not_overwrite_its_input(tmp_path, capsys, monkeypatch, given):
    (tmp_path / "docs").mkdir()
    (path := tmp_path / "docs" / "a.txt").write_text(HIT)
    (tmp_path / "link.txt").hardlink_to(path)
    with path.open() as redirected:
        monkeypatch.setattr("sys.stdin", redirected)
        assert main(["explain", Q, *([str(tmp_path / given)] if given else []), f"--out={path}"]) == 1
    assert (path.read_text(), "a.txt would overwrite" in capsys.readouterr().err) == (HIT, True)


def test_explain_may_write_beside_its_inputs_again(tmp_path):
    (tmp_path / "a.txt").write_text(HIT)
    (tmp_path / "explain.html").write_text("The last run's page.")
    assert main(["explain", Q, str(tmp_path), "--model=small", f"--out={tmp_path / 'explain.html'}"]) == 0


def made(scores, selection=None, pinned=(), text=HIT, **more):
    """A result with these scores, of which None is an unreadable document."""
    passages = tuple(ScoredPassage(i, Passage(text), s or 0.0, 0.0, s is not None) for i, s in enumerate(scores))
    candidates = tuple(Candidate(pinned=index in pinned) for index in range(len(scores)))
    return FilterResult(passages, 0.3, selection or Selection(), _candidates=candidates, **more)


def test_the_view_opens_with_the_reasons_and_the_answerability():
    html = made([0.9, 0.2, 0.1], pinned=[2], answerability=0.04, _answered=False)._repr_html_()
    overview = Parsed(html[html.index("</style>") : html.index("<input")]).text
    assert all(part in overview for part in ("Kept 1 of 3", "2 no_answer", "1 pinned", "Answerability 0.040"))
    assert "nothing here seems to answer" in overview
    assert "Answerability" not in made([0.9])._repr_html_()


def test_the_view_grows_in_step_with_the_list():
    short, long = (len(made([n / size for n in range(size)])._repr_html_()) for size in (200, 800))
    assert long < 4 * short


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


def shown(tab):
    """The verdicts and reasons of the cards, which the overview and its counts must share."""
    cards, rows = (
        list(zip(*(tab.locator(f"{item} {part}").all_text_contents() for part in ("b", ".reason")), strict=True))
        for item in ("article", ".overview li")
    )
    assert cards == rows
    assert sum(map(int, tab.locator(".tally b:visible").all_text_contents())) == len(cards)
    assert int(tab.locator(".count").text_content()) == sum(verdict == "kept" for verdict, _ in cards)
    return cards


def verdicts(result):
    kept = {one.index for one in result.kept}
    return [("kept" if one.index in kept else "dropped", one.reason) for one in result.passages]


def check_slider(tab, result):
    tab.set_content(whole_page(Q, result._repr_html_()))
    assert shown(tab) == verdicts(result)
    for threshold in ("0", "0.2", "0.58", "0.8", "1"):
        tab.get_by_role("slider").fill(threshold)
        assert shown(tab) == verdicts(result.with_threshold(float(threshold)))
    tab.get_by_role("button", name="Reset").click()
    assert (shown(tab), tab.locator("output").text_content()) == (verdicts(result), "0.300")


@pytest.mark.slow
def test_the_slider_agrees_with_with_threshold(tab):
    scores = [0.9, 0.8, 0.5, 0.2, 0.1, None]
    check_slider(tab, made(scores, Selection(top_n=3, min_keep=1), pinned=[4]))
    check_slider(tab, made(scores, Selection(on_unscored="drop"), answerability=0.04, _answered=False))
    copies = tuple(Candidate((Cut(tokens=4),), copies=Copies(kind)) for kind in (0, 0, 1, 2, 3, 4))
    check_slider(tab, replace(made(scores, Selection(dedupe=True, max_tokens=9, min_keep=2)), _candidates=copies))
    check_slider(tab, made([n / 200 for n in range(200, 0, -1)]))
    assert tab.get_by_role("slider").bounding_box()["y"] < tab.viewport_size["height"]


@pytest.mark.slow
def test_right_to_left_text_starts_on_the_right(tab):
    hebrew = "התנור פועל ביום שלישי."
    tab.set_content(whole_page(hebrew, made([None], text=hebrew)._repr_html_()))
    for part in ("h1", ".overview a", ".body"):
        assert tab.locator(part).evaluate("part => getComputedStyle(part).direction") == "rtl"


@pytest.mark.slow
def test_a_citation_leads_to_its_source(tab, tmp_path):
    assert main(["summarize", Q, str(HANDBOOK_FILE), "--mode=extractive", f"--html={tmp_path / 'a.html'}"]) == 0
    tab.goto((tmp_path / "a.html").as_uri())
    tab.get_by_role("link").last.click()
    assert tab.locator(":target").text_content() == HIT
