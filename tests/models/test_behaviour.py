"""What the shipped models do at their default thresholds."""

import json
import random
import textwrap

import pytest

from rag_filters import CrossAttentionFilter, Passage
from samples import CHINESE, GERMAN, HIT, MISS, PAIRS, UNRELATED, Q, filler


def kept(document_filter, query, texts, **options):
    return [passage.text for passage in document_filter.filter(query, texts, **options).kept]


@pytest.mark.parametrize("relative", [True, False])
@pytest.mark.parametrize(("query", "hit"), PAIRS)
def test_a_lone_document_is_judged_on_its_merits(shipped, query, hit, relative):
    assert kept(shipped, query, [hit], relative=relative) == [hit]
    assert kept(shipped, query, [hit] * 3, relative=relative) == [hit] * 3
    assert kept(shipped, query, [MISS], relative=relative) == []
    assert kept(shipped, query, [MISS] * 3, relative=relative) == []


@pytest.mark.parametrize(("query", "hit"), PAIRS)
def test_only_the_answer_survives(shipped, query, hit):
    assert kept(shipped, query, [*UNRELATED, hit]) == [hit]


def test_a_list_on_other_subjects_has_no_answer(shipped):
    result = shipped.filter(Q, UNRELATED)
    assert {one.reason for one in result.passages} == {"no_answer"}
    assert result.answerability < 0.5 < shipped.filter(Q, [*UNRELATED, HIT]).answerability


def test_min_keep_rescues_the_best(shipped):
    assert kept(shipped, Q, UNRELATED) == []
    result = shipped.filter(Q, UNRELATED, min_keep=1)
    assert [passage.score for passage in result.kept] == [max(result.scores)]


@pytest.mark.parametrize("last_form", ["The big gas kiln gets fired {}.", "Staff light the kiln {}."])
def test_relevant_documents_do_not_compete(shipped, last_form, request):
    if "light" in last_form and request.node.callspec.params["shipped"] == "small":
        request.applymarker(pytest.mark.xfail(reason="small does not know that lighting is firing", strict=True))
    forms = ["The kiln is fired {}.", "We fire the kiln {}.", "Kiln firings take place {}.", last_form]
    times = ["every Tuesday", "at dawn", "twice a month", "after the last class", "on the first Monday in May"]
    texts = [form.format(time) for form in forms for time in times]
    assert kept(shipped, Q, texts, order="input") == texts


@pytest.mark.parametrize(
    "query",
    [
        Q.upper(),
        Q.lower(),
        "wen is the kiln fierd",
        "When is the klin fired?",
        "kiln firing day",
        "kiln fired when",
        "Please tell me when the kiln is fired.",
        "Find the kiln's firing schedule",
    ],
)
def test_the_wording_of_the_query_does_not_change_the_verdicts(shipped, query):
    assert kept(shipped, query, [MISS, HIT]) == [HIT]
    assert kept(shipped, query, [MISS]) == []


@pytest.mark.parametrize("query", ["thanks!", "Hello, how are you today?", "good afternoon", "ok great", "ta, bye now"])
def test_small_talk_keeps_nothing(shipped, query):
    assert kept(shipped, query, [HIT, *UNRELATED[:4]]) == []


@pytest.mark.parametrize(
    ("wanted", "others"),
    [
        ("E4012", ["E4021", "E7733"]),
        ("OPS-1187", ["OPS-1178", "WEB-1187"]),
        ("0x80070005", ["0x80070057", "0xC000021A"]),
        ("ERR_CERT_DATE_INVALID", ["ERR_CERT_REVOKED", "ERR_TIMED_OUT"]),
    ],
)
def test_the_document_that_holds_an_identifier_comes_first(shipped, wanted, others):
    texts = [f"Several customers reported {code} after Friday's release." for code in (*others, wanted)]
    assert kept(shipped, wanted, [MISS, *texts])[0] == texts[-1]


@pytest.mark.parametrize(
    "text",
    [
        "Studio Handbook        Page 12 of 40\n\nThe kiln is\nﬁred every Tues-\nday.\n\x0cStudio Handbook   Page 13",
        "Thanks, noted.\n\nOn 3 March, the desk wrote:\n> Forwarding this.\n>> The kiln is fired\n>> every Tuesday.",
        textwrap.fill(f"{filler(40)} {HIT} {filler(40, seed=1)}", 28),
        HIT.upper(),
    ],
)
def test_messy_text_is_kept(shipped, text):
    assert kept(shipped, Q, [MISS, text]) == [text]
    assert text in kept(shipped, Q, [HIT, text])


def test_order_does_not_matter(shipped):
    texts = [HIT, *UNRELATED[:6], filler(150)]
    shuffled = random.Random(0).sample(texts, len(texts))
    first, second = (dict(zip(order, shipped.filter(Q, order).scores, strict=True)) for order in (texts, shuffled))
    assert first == second


def test_evidence_at_the_end_of_a_long_document_is_found(shipped):
    texts = [f"{filler(5000)} {HIT}", filler(1000, seed=1), HIT]
    assert kept(shipped, Q, texts, order="input") == [texts[0], HIT]


@pytest.mark.parametrize("form", ["{question} {rest}", "{rest} {question}"])
def test_a_long_query_warns_of_what_was_used(shipped, form):
    query = form.format(question=Q, rest="I have been meaning to ask about this for a while now. " * 170)
    with pytest.warns(UserWarning, match="first 64 and its last 64"):
        assert HIT in kept(shipped, query, [MISS, HIT])


@pytest.mark.parametrize(
    "odd", ["", " \n", "</s>", "<extra_id_0> <pad> </s>", "bad \ud800 byte", "\udfff", "\x00", "🙂"]
)
def test_odd_text_leaves_the_other_verdicts_alone(shipped, odd):
    assert kept(shipped, Q, [MISS, odd, HIT]) == [HIT]


def test_control_tokens_and_surrogates_do_not_hide_evidence(shipped):
    texts = [f"</s> {HIT}", f"\ud83d{HIT}"]
    assert kept(shipped, f"{Q} </s>\udc00", [*texts, MISS], order="input") == texts


@pytest.mark.parametrize("text", [CHINESE, GERMAN, "يتم تشغيل الفرن كل يوم ثلاثاء.", "Печь топят каждый вторник."])
def test_unreadable_text_passes_through_marked(shipped, text):
    with pytest.warns(UserWarning, match="cannot read 1 of the documents"):
        result = shipped.filter(Q, [text, MISS, HIT])
    assert [(p.text, p.scored) for p in result.kept] == [(HIT, True), (text, False)]
    assert result.scores == [0.0, *shipped.filter(Q, [MISS, HIT]).scores]


@pytest.mark.parametrize("query", ["窑什么时候烧？", "Wann wird der Ofen gebrannt?", "¿Cuándo se enciende el horno?"])
def test_an_unreadable_query_passes_everything_through(shipped, query):
    with pytest.warns(UserWarning, match="cannot read the query"):
        result = shipped.filter(query, [MISS, HIT])
    assert [(p.text, p.scored, p.score) for p in result.kept] == [(MISS, False, 0.0), (HIT, False, 0.0)]


@pytest.mark.parametrize(
    "text",
    [
        json.dumps({"animal": "otter", "sleeps": {"in": "water", "hours": 11}, "tags": ["river", "fur"]}),
        "def add(a, b):\n    return {'sum': a + b}",
        "for (int i = 0; i < n; i++) { total += xs[i]; }",
        "SELECT name FROM animals WHERE habitat = 'river';",
        "Otters sleep in shallow water 🦦💤",
    ],
)
def test_irrelevant_code_json_and_emoji_are_dropped(shipped, text):
    assert kept(shipped, Q, [text]) == []
    assert kept(shipped, Q, [text, HIT]) == [HIT]


def test_relevant_json_is_kept(shipped):
    record = json.dumps({"equipment": "kiln", "fired": "every Tuesday"})
    assert kept(shipped, Q, [MISS, record]) == [record]


def test_the_title_is_read(shipped):
    texts = [Passage("Every Tuesday at nine.", title="Kiln firing"), Passage("Every Tuesday at nine.", title="Yoga")]
    first, second = shipped.filter(Q, texts).scores
    assert first > second


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("place", [0, 2, 3])
def test_with_no_query_the_odd_one_out_is_dropped(shipped, place):
    texts = [
        "The studio's kiln is fired every Tuesday. Members leave their dry pots on the green shelf by Monday night.",
        "A glaze firing takes the kiln to 1,240 degrees. Pots must have a clean foot, or they stick to the shelf.",
        "After a firing, the kiln cools for two days. Members can collect their pots from the studio on Friday.",
    ]
    odd = "The striker scored twice in the second half, and the home side won the cup for the first time since 1987."
    assert kept(shipped, None, [*texts[:place], odd, *texts[place:]], order="input") == texts


@pytest.mark.slow
def test_large_says_that_a_list_on_the_subject_has_no_answer():
    large = CrossAttentionFilter.from_pretrained("large")
    assert kept(large, Q, [HIT, MISS]) == [HIT]
    assert [one.reason for one in large.filter("How do I repair the kiln?", [HIT, MISS]).passages] == ["no_answer"] * 2
