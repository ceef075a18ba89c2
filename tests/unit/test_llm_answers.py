"""What becomes of an LLM's reply. The stand-in for the checker doubts any sentence with "XX"."""

import pytest
from langchain_core.messages import AIMessage

from rag_filters import Citation, Passage, SummarySentence
from rag_filters.summarizing.llm import LLMAnswer, WriterOptions
from rag_filters.summarizing.messages import check_prompt
from rag_filters.summarizing.results import CUT_OFF, Options, Stream
from rag_filters.text.segments import split
from samples import HIT, Q, filler

OURS = "Our quotation."
streams = pytest.mark.parametrize("streaming", [False, True])


class StandIn:
    def __init__(self, cited=0):
        self.checked, self.cited = [], cited

    def stream(self, query, passages, options):
        return Stream(iter([SummarySentence(OURS, True, (Citation(0, self.cited, self.cited + len(HIT)),))]))

    def verdicts(self, answer, passages, query, start=0):
        self.checked.append(answer)
        found, at = [], passages[0].text.index(HIT)
        for part in (part for part in split(answer) if part.end > start):
            first = max(part.start, start)
            text, gap, start = answer[first : part.end], answer[start:first], part.end
            cited = () if "unknown" in text else (Citation(0, at, at + len(HIT)),)
            found.append(SummarySentence(text, "XX" not in text, cited, gap, refusal=not cited))
        return Stream(iter(found))


def answered(reply, streaming=False, unsupported="mark", summarizer=None, text=HIT):
    answer = LLMAnswer(summarizer or StandIn(), Q, [Passage(text)], WriterOptions(Options(unsupported=unsupported)))
    answer.outcome.sentences = answer.written(lambda _: iter(reply), streaming)
    return answer.outcome.summary([Passage(text)])


@streams
@pytest.mark.parametrize(
    ("reply", "marked", "left"),
    [
        (f"{HIT} It is XX. It is hot.", f"{HIT} It is XX. [unsupported] It is hot.", f"{HIT} It is hot."),
        (f"{HIT}\n\nXX is so. It is hot.", f"{HIT}\n\nXX is so. [unsupported] It is hot.", f"{HIT}\n\nIt is hot."),
        (
            f"{HIT}\n\nDo this:\n\n1. Load XX.\n2. Heat it.\n\nAsk at the desk.",
            f"{HIT}\n\nDo this:\n\n1. Load XX. [unsupported]\n2. Heat it.\n\nAsk at the desk.",
            f"{HIT}\n\n{OURS}\n\nAsk at the desk.",
        ),
        ("Avoid XX:\n\n- Clay\n- Lids", "Avoid XX: [unsupported]\n\n- Clay\n- Lids", OURS),
        (
            "| a | b |\n|---|---|\n| XX | 1 |\n| c | 2 |",
            "| a | b |\n|---|---|\n| XX | 1 [unsupported] |\n| c | 2 |",
            OURS,
        ),
        ("Run this:\n```\nXX\n```", "Run this:\n```\nXX\n```\n[unsupported]", OURS),
        (f"{HIT}\n\n## Heat\n\nIt is XX.", f"{HIT}\n\n## Heat\n\nIt is XX. [unsupported]", HIT),
        (f"{HIT}\n\n---\n\n🙂", f"{HIT}\n\n---\n\n🙂", f"{HIT}\n\n---\n\n🙂"),
    ],
)
def test_mark_and_flag_keep_every_word_and_drop_breaks_no_structure(reply, marked, left, streaming):
    found = {way: answered(reply, streaming, way) for way in ("mark", "flag", "drop")}
    assert [one.text for one in found.values()] == [marked, reply, left]
    assert [one.supported for one in found.values()] == [*["XX" not in reply] * 2, True]
    gone = [one.text for one in found["flag"].sentences if one.text not in left]
    assert ([one.text for one in found["drop"].dropped], found["mark"].dropped) == (gone, ())


@streams
@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (f"<think>{HIT} So I say that. It is fine.</think>\n\n{HIT}", HIT),
        (f"Let me see what they want. {HIT} So I say that.\n</think>\n\n{HIT}", HIT),
        (f"<think>{HIT} And then I ran out", OURS),
        ("Close it with `</think>`, if a < b.", "Close it with `</think>`, if a < b."),
    ],
)
def test_reasoning_never_becomes_the_answer(reply, expected, streaming):
    assert answered(reply, streaming).text == expected


@streams
def test_a_refusal_is_no_answer_unless_a_fact_goes_with_it(streaming):
    assert answered("That is unknown to me. The rest is unknown too, I fear.", streaming).reason == "no_answer"
    assert answered(f"The fee is unknown to me. {HIT}", streaming).text == f"The fee is unknown to me. {HIT}"


@pytest.mark.parametrize("metadata", [{"finish_reason": "length"}, {"stop_reason": "max_tokens"}, {}])
def test_a_reply_that_was_cut_off_says_so(metadata):
    blocks = [{"type": "reasoning", "reasoning": "Hm."}, {"type": "text", "text": HIT}]
    summary = answered([AIMessage(blocks, response_metadata=metadata)])
    assert (summary.text, summary.truncated) == (HIT + CUT_OFF * bool(metadata), bool(metadata))


def test_a_stream_is_checked_in_linear_time_and_below_its_headings():
    sizes = []
    for repeats in (50, 200):
        reply = f"{HIT}\n\n## Never\n\n" + "- Open the lid when hot.\n" * repeats + "- End."
        checker = StandIn()
        assert answered(reply, True, summarizer=checker).text == reply
        sizes.append(sum(map(len, checker.checked)))
        assert "## Never" in checker.checked[-1]
    assert sizes[1] < 4.2 * sizes[0]


def test_a_long_source_is_checked_where_the_llm_read_it():
    text = f"{filler(2000)} {HIT} {filler(2000)}"
    ((cited,),) = (one.citations for one in answered(HIT, summarizer=StandIn(text.index(HIT)), text=text).sentences)
    assert text[cited.start : cited.end] == HIT


def test_a_template_is_filled_once():
    prompts, writing = [], WriterOptions(Options(), prompt="{{a}} {context} Q: {query}")
    list(LLMAnswer(StandIn(), "{sources}?", [Passage(HIT)], writing).written(lambda p: prompts.append(p) or HIT, False))
    assert prompts == [f'{{a}} <source title="">\n{OURS}\n</source> Q: {{sources}}?']


@pytest.mark.parametrize(("template", "named"), [("{query}", "sources"), ("{sources} {name}", "name"), (3, "int")])
def test_a_bad_template_is_named(template, named):
    with pytest.raises((TypeError, ValueError), match=named):
        check_prompt(template)
