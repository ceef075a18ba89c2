"""Text in scripts that have no spaces between words, or other stops."""

import pytest

from rag_filters.text.segments import split
from rag_filters.text.words import WORD_AND_GAP, word_count
from samples import Q

THAI = "เตาเผาของสตูดิโอจะถูกจุดทุกวันอังคารและสมาชิกต้องวางชิ้นงานที่แห้งแล้วไว้บนชั้นสีเขียวภายในคืนวันจันทร์"
SENTENCES = {
    "zh": ("", ["窑每周二烧一次。", "他说：“请早点来。”", "然后就走了。", "你来吗？", "v2.5也可以。"]),
    "ja": ("", ["窯は毎週火曜日に焚きます。", "iPhoneは持ち込めません。", "本当ですか？"]),
    "ar": (" ", ["يتم تشغيل الفرن كل يوم ثلاثاء.", "هل ستأتي غدا؟", "نعم سآتي."]),
    "hi": (" ", ["भट्ठी हर मंगलवार को जलती है।", "दुकान नौ बजे खुलती है।"]),
    "th": (" ", [THAI, f"ค่าสมาชิก 40 ปอนด์ {THAI}"]),
}


@pytest.mark.parametrize("language", SENTENCES)
def test_sentences_end_where_their_script_ends_them(language):
    gap, sentences = SENTENCES[language]
    text = gap.join(sentences)
    assert [text[one.start : one.end] for one in split(text)] == sentences


@pytest.mark.parametrize("language", SENTENCES)
def test_words_cover_the_text_and_are_counted_without_spaces(language):
    text = "".join(SENTENCES[language][1])
    assert "".join(WORD_AND_GAP.findall(text)) == text
    assert len(text) / 8 < word_count(text) < len(text) / 1.5


def test_a_thai_word_keeps_its_marks():
    assert WORD_AND_GAP.findall("น้ำที่") == ["น้ำ", "ที่"]


@pytest.mark.filterwarnings("ignore:The model cannot read")
def test_texts_that_differ_in_one_ideograph_are_no_copies(tiny):
    texts = ["窑每周二可以使用。", "窑每周二不可以使用。", "窑每周三可以使用。"]
    assert len(tiny.filter(Q, texts, dedupe=True).kept) == 3
