"""The shipped `multilingual`, as a filter and behind the summarizer."""

import pytest

from rag_filters import CrossAttentionFilter, HQFSSummarizer
from samples import GERMAN, HIT, MISS, Q

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

# A query, its answer, and two sentences on other subjects.
CASES = {
    "en": ("When does the shop open?", "The shop opens at nine every morning.", MISS, "Lentils cook quickly."),
    "de": (
        "Wann öffnet der Laden?",
        "Der Laden öffnet jeden Morgen um neun Uhr.",
        "Otter schlafen im flachen Wasser.",
        "Die Geige hat vier Saiten.",
    ),
    "zh": ("商店几点开门？", "商店每天早上九点开门。", "水獭在浅水里睡觉。", "小提琴有四根弦。"),
    "ja": (
        "店は何時に開きますか？",
        "店は毎朝九時に開きます。",
        "カワウソは浅い水で眠ります。",
        "バイオリンには弦が四本あります。",
    ),
    "th": ("ร้านเปิดกี่โมง", "ร้านเปิดเวลาเก้าโมงเช้าทุกวัน", "นากนอนในน้ำตื้น", "ไวโอลินมีสี่สาย"),
    "ar": (
        "متى يفتح المتجر؟",
        "يفتح المتجر في الساعة التاسعة صباحا.",
        "تنام ثعالب الماء في المياه الضحلة.",
        "للكمان أربعة أوتار.",
    ),
    "hi": ("दुकान कब खुलती है?", "दुकान रोज़ सुबह नौ बजे खुलती है।", "ऊदबिलाव उथले पानी में सोते हैं।", "वायलिन में चार तार होते हैं।"),
}
PAIRS = [*((one, one) for one in CASES), ("en", "zh"), ("de", "en"), ("ja", "ar")]


@pytest.fixture(scope="module")
def multilingual():
    return CrossAttentionFilter.from_pretrained("multilingual")


@pytest.fixture(scope="module")
def quoting():
    return HQFSSummarizer.from_pretrained("multilingual")


@pytest.mark.parametrize(("asked", "written"), PAIRS)
def test_only_the_answer_is_kept_and_a_list_without_it_is_emptied(multilingual, asked, written):
    query, (_, hit, *others) = CASES[asked][0], CASES[written]
    assert [one.text for one in multilingual.filter(query, [*others, hit]).kept] == [hit]
    assert [one.reason for one in multilingual.filter(query, others).passages] == ["no_answer"] * 2


@pytest.mark.parametrize(("asked", "written"), PAIRS)
def test_pruning_and_quoting_find_the_answer_in_a_page(multilingual, quoting, asked, written):
    query, (_, hit, first, second) = CASES[asked][0], CASES[written]
    gap = "" if written in ("zh", "ja") else "\n\n"
    page = gap.join([first, second, first, hit, second, first, second])
    (kept,) = multilingual.filter(query, [page], prune=True).kept
    assert hit in kept.text
    assert len(kept.text) < 0.7 * len(page)
    assert hit in quoting.summarize([first, page], query).text in gap.join([first, hit, second])
    assert quoting.summarize([first, second], query).reason == "no_answer"


def test_the_heat_map_marks_the_answer_within_unspaced_text(multilingual):
    query, hit, *others = CASES["zh"]
    before, own = multilingual.filter(query, ["".join([*others, hit])])._attention[0].sums([0, len("".join(others))])
    assert own > 3 * before


def test_the_english_models_name_it(small, summarizer, quoting):
    with pytest.warns(UserWarning, match="use the model 'multilingual'"):
        small.filter(Q, [HIT, GERMAN])
    with pytest.warns(UserWarning, match="'multilingual' quotes answers, but writes and checks nothing"):
        assert summarizer.summarize([GERMAN], Q).reason == "unreadable"
    with pytest.warns(UserWarning, match="writes and checks nothing"):
        assert quoting.summarize([GERMAN], "Summarize this").reason == "unreadable"


def test_a_saved_summarizer_still_quotes_in_other_languages(quoting, tmp_path):
    query, hit, *others = CASES["de"]
    for _ in range(2):
        quoting.save_pretrained(tmp_path)
    assert HQFSSummarizer.from_pretrained(tmp_path).summarize([*others, hit], query).text == hit
