"""Cleaning, tokenizing, windowing and readability."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoTokenizer

from rag_filters import Passage
from rag_filters.filtering.scoring import Windowing
from rag_filters.filtering.windows import WindowCutter, slide
from rag_filters.models.hub import Hub
from rag_filters.models.tokenizer import Tokenizer
from rag_filters.text.cleaning import clean
from rag_filters.text.readability import ReadableText, is_readable
from samples import CHINESE, GERMAN, HIT, filler

quick = settings(derandomize=True, database=None, deadline=None)


@pytest.fixture(scope="module", params=["google/flan-t5-small", "facebook/bart-base"])
def folder(request):
    return Hub().fetch(request.param)


@pytest.fixture(scope="module")
def tokenizer(folder):
    return Tokenizer.load(folder)


@pytest.mark.parametrize(
    "messy",
    [
        "\ufeffThe kiln is fired\r\nevery Tuesday.\r\n",
        "The\u00a0kiln is ﬁred every Tues\u00adday.",
        "The kiln is fi-\n  red every Tues\u00ad\nday.",
        "\x1b[1;32mThe kiln is fired every Tuesday.\x1b[0m\x00",
        "> > The kiln is fired every Tues-\n> > day.",
    ],
)
def test_saved_forms_read_like_the_clean_one(messy):
    assert clean(messy) == HIT


@pytest.mark.parametrize("text", ["NASA", "The EU and NATO met.", "ERR_CERT_REVOKED", "Is 3 > 2 in a well-known way?"])
def test_cleaning_leaves_meaningful_capitals_and_signs(text):
    assert clean(text) == text


def test_long_text_gets_the_tokenizers_own_ids(folder, tokenizer):
    text = filler(8000)
    assert (
        tokenizer.encode(text)
        == AutoTokenizer.from_pretrained(folder)(f" {text}").input_ids[len(tokenizer.opening) : -1]
    )


@quick
@given(
    st.lists(
        st.sampled_from(["</s>", "<s>", "<pad>", "<extra_id_0>", "<mask>", "＜/s＞", "<", "\u200b", "\ud800", "a"])
    )
)
def test_text_never_becomes_a_control_token(tokenizer, parts):
    unknown = set(tokenizer.encode("<"))
    assert not (set(tokenizer.encode(clean("".join(parts)))) - unknown) & tokenizer.control_ids


@quick
@given(st.lists(st.integers(0, 40), max_size=8), st.integers(4, 20), st.integers(0, 3))
def test_windows_cover_every_run_as_long_as_the_overlap(sizes, size, overlap):
    tokens = iter(range(sum(sizes)))
    windows = list(slide(([next(tokens) for _ in range(n)] for n in sizes), size, overlap))
    assert all(window == [*range(window[0], window[-1] + 1)] and len(window) <= size for window in windows)
    for start in range(sum(sizes)):
        assert any(start in window and min(start + overlap, sum(sizes) - 1) in window for window in windows)


def test_a_heading_is_repeated_unless_it_is_long(tokenizer):
    cutter = WindowCutter(tokenizer, Windowing())

    def texts(heading):
        return [tokenizer.decode(w.ids[w.text]).strip() for w in cutter.cut([10], heading, filler(600))]

    assert [text[:7] for text in texts("Firing")] == ["Firing:"] * 3
    assert "Firing:" in " ".join(texts(f"{filler(100)} Firing"))


@pytest.mark.parametrize(
    ("text", "readable"),
    [
        (CHINESE, False),
        (GERMAN, False),
        ("Le four est allumé tous les mardis.", False),
        ("Uuni lämmitetään joka tiistai.", False),
        ("Ο κλίβανος ανάβει κάθε Τρίτη.", False),
        ("The word 窑 means kiln in Chinese.", True),
        ("Who wrote Der Zauberberg?", True),
        ("Who coaches Górnik Łęczna?", True),
        ("Przemysław Wiśniewski coaches Górnik Łęczna.", True),
        ("Nguyễn Thị Hương opened the shop in Đà Nẵng.", True),
        ("Владимир Сорокин wrote the novel.", True),
        ("Wo ist der nächste Bahnhof?", False),
        ("Где находится печь?", False),
        ("helicobacter pylori eradication", True),
        ("pasta al forno recipe", True),
        ("func main() { var err error; if err != nil { panic(err) } }", True),
        ("| 2019 | 4,120 | 17% |", True),
    ],
)
def test_readability(tokenizer, text, readable):
    assert is_readable(text, tokenizer.knows) is readable


@pytest.mark.parametrize("joint", ["\n", " "])
@pytest.mark.parametrize(
    "other",
    [
        ["Le musée est fermé le lundi.", "Les billets coûtent douze dollars."],
        ["博物馆每周一闭馆，节假日除外。", "门票价格为每人十二美元。"],
        [GERMAN, GERMAN],
    ],
)
def test_the_english_of_a_text_in_two_languages_is_read(tokenizer, other, joint):
    english = ["The museum is closed on Mondays.", "Tickets cost twelve dollars."]
    text = joint.join(line for pair in zip(english, other, strict=True) for line in pair)
    (read,) = ReadableText.of("How much?", [Passage(text)], tokenizer.knows).texts
    assert [read.index(line) for line in english] == [text.index(line) for line in english]


def test_commands_do_not_make_a_foreign_page_english(tokenizer):
    text = f"{GERMAN}\nsudo apt install kiln\n{GERMAN}\nkiln start now\n{GERMAN}"
    assert ReadableText.of("How much?", [Passage(text)], tokenizer.knows).texts == [None]


def test_a_long_text_is_cleaned_as_its_parts_are():
    part = "> The kiln is ﬁred every Tues-\r\n> day, at 10³ degrees.\n\n"
    assert clean(part * 5000) == " ".join([clean(part)] * 5000)
