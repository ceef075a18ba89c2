"""The shipped summarizer."""

import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest

from rag_filters import HQFSSummarizer, Passage
from rag_filters.cli.main import main
from rag_filters.models.hub import Hub
from rag_filters.summarizing.hqfs.generator import Draft, Generator
from rag_filters.summarizing.hqfs.inputs import GeneratorSettings, Query, RankerSettings, generator_input, ranker_input
from rag_filters.summarizing.hqfs.ranker import Ranking
from rag_filters.summarizing.hqfs.sentences import read_sentences
from rag_filters.summarizing.runtime import SummarizerRuntime
from rag_filters.summarizing.stored import StoredSummarizer
from samples import BUDGET, CHINESE, HANDBOOK, HANDBOOK_FILE, HIT, PAIRS, UNRELATED, Q, filler

STORED = Path(__file__).parents[1] / "stored" / "summarizer-format-1"
modes = pytest.mark.parametrize("mode", ["auto", "abstractive", "extractive"])


def cited(summary, texts):
    return [texts[one.index][one.start : one.end] for sentence in summary.sentences for one in sentence.citations]


@modes
def test_a_fact_gets_a_short_answer_and_its_source(summarizer, mode):
    texts = [*UNRELATED, HANDBOOK]
    summary = summarizer.summarize(texts, Q, mode=mode)
    *headings, sentence = summary.text.splitlines()
    assert (sentence, [one for one in cited(summary, texts) if not one.startswith("#")]) == (HIT, [HIT])
    assert "Firing" in headings[-1]


@modes
def test_a_decision_gets_a_supported_paragraph(summarizer, mode):
    summary = summarizer.summarize([HANDBOOK], BUDGET, mode=mode)
    assert len(summary.sentences) > 1
    assert "fees" in summary.text
    assert "parking" not in summary.text
    assert all(one.supported and one.citations for one in summary.sentences)


@modes
@pytest.mark.parametrize("query", ["Who won the 1998 World Cup?", "Explain how vaccines work."])
def test_sources_that_do_not_answer_are_said_not_to(summarizer, mode, query):
    summary = summarizer.summarize([HANDBOOK], query, mode=mode)
    assert (summary.answered, summary.text) == (False, "The sources do not answer this question.")


@pytest.mark.parametrize("query", ["How do I mix the blue glaze?", "How do I repair the kiln?"])
def test_sources_on_the_subject_that_lack_the_answer_are_declined(summarizer, query):
    assert not summarizer.summarize([HANDBOOK], query).answered


@modes
def test_an_answer_is_not_padded_from_other_sections(summarizer, mode):
    summary = summarizer.summarize([HANDBOOK], "Why do pots crack?", mode=mode)
    assert "cold air" in summary.text
    assert all(one.end < HANDBOOK.index("## Glazes") for sentence in summary.sentences for one in sentence.citations)


@modes
def test_a_keyword_gets_its_own_section(summarizer, mode):
    summary = summarizer.summarize([HANDBOOK], "parking", mode=mode)
    assert "six parking spaces" in summary.text
    assert all(
        HANDBOOK.index(one) > HANDBOOK.index("## Getting") for one in cited(summary, [HANDBOOK]) if one[0] != "#"
    )


@pytest.mark.parametrize("texts", [[], [""], [" \n", "---"]])
def test_no_text_is_no_answer(summarizer, texts):
    assert not summarizer.summarize(texts, Q).answered


@pytest.mark.parametrize("query", [None, BUDGET, "What is the monthly fee for a student?"])
def test_extracts_are_verbatim(summarizer, query):
    text = "\ufeff" + HANDBOOK.replace("\n", "\r\n")
    summary = summarizer.summarize([text], query, mode="extractive")
    assert [one.text for one in summary.sentences] == cited(summary, [text]) != []


def drafts(texts, confidence=0.0):
    return (Draft(text, confidence) for text in texts)


def test_length_is_followed(summarizer):
    short, long = (summarizer.summarize([HANDBOOK], mode="extractive", length=n).text for n in (30, 200))
    assert len(short.split()) < 30 < 90 < len(long.split())


def test_the_end_of_100000_words_is_found(summarizer):
    text = " ".join(f"Note {n} says this: {UNRELATED[n % 12]}" for n in range(8600)) + f" {HIT}"
    assert len(text.split()) > 100_000
    assert summarizer.summarize([text], Q, mode="extractive").text == HIT


@pytest.mark.parametrize("mute", [False, True])
def test_the_generator_writes_in_its_own_words(summarizer, monkeypatch, mute):
    if mute:
        monkeypatch.setattr(Generator, "sentences", lambda *_: iter(()))
    talk = (
        "Chair: What should we do about the old wheel?\n"
        "Treasurer: I think we should buy a new wheel, because the old one is too slow.\n"
        "Potter: I agree, and I would like a bigger kiln too.\n"
        "Treasurer: We cannot afford that this year.\nPotter: That is a pity.\nChair: Thank you both."
    )
    summary = summarizer.summarize([talk], "What did the treasurer think about the wheel?", length=60)
    assert any(one.supported and one.text not in talk for one in summary.sentences) != mute


def test_the_papers_mode_gets_the_umr_and_repairs_nothing(summarizer, monkeypatch):
    prompts, written = [], ["The wheel costs 500 pounds.", "The wheel costs 500 pounds.", "Why?"]
    monkeypatch.setattr(Generator, "sentences", lambda _, *given: prompts.append(given) or drafts(written))
    summary = summarizer.summarize([HANDBOOK], "Who won the 1998 World Cup?", mode="paper", length=100)
    assert [(one.text, one.supported) for one in summary.sentences] == [(text, False) for text in written]
    ids, length, *_ = prompts[0]
    assert (ids[1], length) == (summarizer._runtime.generator().tokenizer.control("<unk>"), 100)


def test_inventions_are_dropped_or_flagged_and_echoes_left_out(summarizer, monkeypatch):
    true, false = (f"The committee agreed to spend {n} pounds on a second wheel." for n in (900, 500))
    monkeypatch.setattr(Generator, "sentences", lambda *_: drafts([BUDGET, false, true]))
    left, flagged = (summarizer.summarize([HANDBOOK], BUDGET, unsupported=way) for way in ("drop", "flag"))
    assert ("900 pounds" in left.text, [one.text for one in left.dropped]) == (True, [false])
    assert "500" not in left.text + summarizer.summarize([HANDBOOK], BUDGET).text
    assert [(one.text, one.supported) for one in flagged.sentences[:2]] == [(false, False), (true, True)]


def test_an_invention_made_of_the_sources_words_is_caught(summarizer, monkeypatch):
    invention = "The committee decided to fire the treasurer in two years."
    monkeypatch.setattr(Generator, "sentences", lambda *_: drafts([invention]))
    (flagged,) = summarizer.summarize([HANDBOOK], BUDGET, unsupported="flag").sentences
    assert (flagged.text, flagged.supported) == (invention, False)
    replaced = summarizer.summarize([HANDBOOK], BUDGET).sentences
    assert [one.text.splitlines()[-1] in " ".join(HANDBOOK.split()) for one in replaced] == [True] * len(replaced) != []


@pytest.mark.parametrize(
    ("source", "written", "kept"),
    [
        ("To fire:\n\n1. Load the shelves.\n2. Close the lid.\n3. Press start.", "Close the lid.", 3),
        ("Follow these steps to fire.\n\n1. Load the shelves.\n2. Press start.", "Follow these steps to bake.", 2),
        ("| Plan | Fee |\n|---|---|\n| Basic | 10 |\n| Plus | 25 |", "The fee of the Plus plan is 25.", 1),
        ("Never do these:\n\n- Open the lid while it is hot.\n- Fire wet clay.", "Fire wet clay.", 2),
    ],
    ids=["steps", "lead-in", "row", "ban"],
)
def test_steps_rows_and_items_that_lost_their_lead_in_are_quoted(summarizer, monkeypatch, source, written, kept):
    monkeypatch.setattr(Generator, "sentences", lambda *_: drafts([written]))
    monkeypatch.setattr("rag_filters.summarizing.writing._TOO_BRIEF", 0)
    first, *lines = source.splitlines()
    text = summarizer.summarize([source]).text
    assert (text.startswith(first), sum(line in text for line in lines if "-|" not in line and line)) == (True, kept)


RULES = """# Leave

## Bereavement

Paid leave is granted for up to three days after the death of a parent or a child. Tell your manager as soon as you can.

## Other leave

Leave for jury service is not paid. The studio keeps your place for up to six weeks while you serve on a jury.

## Myths

Unused days are paid out in cash at the end of the year, for every member of staff at the studio.
"""


def summary_from(summarizer, monkeypatch, texts, confidence, source=RULES):
    monkeypatch.setattr(Generator, "sentences", lambda *_: drafts(texts, confidence))
    return summarizer.summarize([source]).text


@pytest.mark.parametrize("confidence", [-1.0, 0.0])
def test_a_sentence_that_merges_two_sources_gives_way_to_both_in_their_order(summarizer, monkeypatch, confidence):
    merged = "The studio keeps your place for six weeks, and paid leave is granted for up to three days."
    text = summary_from(summarizer, monkeypatch, [merged], confidence)
    assert merged not in text
    assert text.index("after the death of a parent or a child.") < text.index("while you serve on a jury.")


def test_a_sentence_that_the_generator_was_unsure_of_gives_way_to_its_source(summarizer, monkeypatch):
    unsure = summary_from(summarizer, monkeypatch, ["Paid leave is granted for up to three days."], -1.0)
    assert (
        unsure
        == "Leave > Bereavement\nPaid leave is granted for up to three days after the death of a parent or a child."
    )
    faithful = "Leave for jury service is unpaid."
    assert summary_from(summarizer, monkeypatch, [faithful], -0.1) == faithful


def test_a_written_sentence_does_not_stand_under_another_sections_heading(summarizer, monkeypatch):
    written = [Draft("Unused days are paid out in cash.", -1.0), Draft("Leave for jury service is unpaid.", 0.0)]
    monkeypatch.setattr(Generator, "sentences", lambda *_: iter(written))
    quoted, after = summarizer.summarize([RULES]).text.split("\n\n")
    assert (quoted.splitlines()[0], after) == ("Leave > Myths", written[1].text)


def test_a_lead_in_comes_with_its_items_and_a_cut_sentence_replaces_nothing(summarizer, monkeypatch):
    listed = "The studio accepts these kinds of clay:\n\n- Stoneware\n- Porcelain"
    source = f"otters and seals sleep by the weir. {filler(30)}\n\n{listed}\n\nKiln shelves are coated with"
    written = [
        "Otters and seals sleep beside the weir.",
        "The studio accepts kinds of clay.",
        "Kiln shelves must be coated.",
    ]
    assert summary_from(summarizer, monkeypatch, written, -1.0, source) == listed.replace("\n\n", "\n")


def test_an_exception_is_quoted_with_its_rule_and_a_lead_in_not_without_its_items(summarizer, monkeypatch):
    rule = "Members pay for all of the clay that they use. However, members do not pay for glaze."
    source = f"{rule}\n\n{filler(30)}"
    assert summary_from(summarizer, monkeypatch, ["Members do not pay for glaze."], -1.0, source) == rule
    steps = "1. Load the shelves.\n2. Close the lid."
    source = f"{filler(30)}\n\n# Firing\n\n{steps}\n3. Stop the kiln at once:"
    assert summary_from(summarizer, monkeypatch, ["Close the lid."], -1.0, source).endswith(steps)


def test_brief_evidence_never_loads_the_generator(monkeypatch):
    monkeypatch.setattr(SummarizerRuntime, "generator", None)
    assert HQFSSummarizer.from_pretrained().summarize([HIT]).text == HIT


def test_a_short_source_gives_a_short_summary_and_a_long_one_follows_the_length(summarizer):
    assert len(summarizer.summarize([HIT], length=200).text.split()) <= 2 * len(HIT.split())
    short, long = (len(summarizer.summarize([HANDBOOK], mode="paper", length=n).text.split()) for n in (30, 120))
    assert short < 40 < 60 < long < 130


def test_evidence_covers_each_section_before_it_repeats_one(summarizer):
    ranker = summarizer._runtime.ranker()
    sentences = read_sentences([Passage("# A\nOne pot. Two pots. Three pots.\n# B\nOne kiln.\n# C\nOne otter.")])
    evidence = ranker.evidence(Ranking(sentences, [0.0, -0.1, -0.2, -1.0, -9.0], sentences))
    assert [one.text for one in evidence] == ["One pot.", "One kiln.", "Two pots.", "Three pots."]


def test_a_question_never_loads_the_generator(monkeypatch):
    monkeypatch.setattr(SummarizerRuntime, "generator", None)
    assert HQFSSummarizer.from_pretrained().summarize([HIT], Q).text == HIT


def test_a_flan_t5_generator_still_writes():
    summary = HQFSSummarizer.from_pretrained(STORED).summarize([HANDBOOK], BUDGET, mode="paper")
    assert "committee" in summary.text.lower()


def test_a_heading_is_not_copied_into_a_sentence(summarizer, monkeypatch):
    sentence = "Wipe the foot of every pot before you glaze it."
    monkeypatch.setattr("rag_filters.summarizing.writing._TOO_BRIEF", 0)
    monkeypatch.setattr(Generator, "sentences", lambda *_: drafts([f"Glazes: {sentence}"]))
    summary = summarizer.summarize(
        [Passage(sentence, title="Handbook", section=("Glazes",))], "How should I glaze a pot?", mode="abstractive"
    )
    assert summary.text == sentence


@pytest.mark.parametrize(
    ("turns", "expected"),
    [
        (
            "Chair: Hello .\nPotter: Hi . So , um we we need {disfmarker} uh a 5 um sieve for the the glaze .",
            "Potter: We need a 5 um sieve for the glaze.",
        ),
        ("Q: What now?\nA: To list the sieve for the glaze, run ls , or use the the key.", None),
    ],
)
def test_quoted_speech_is_tidied_and_typed_text_is_not(summarizer, monkeypatch, turns, expected):
    monkeypatch.setattr(Generator, "sentences", lambda *_: drafts([]))
    text = f"{turns}\n{turns.splitlines()[1].split(':')[0]}: Thanks."
    summary = summarizer.summarize([text], "sieve for the glaze", mode="abstractive", length=15)
    assert summary.text == (expected or turns)


def test_avoiding_a_repeat_misspells_no_word(summarizer):
    written = summarizer.summarize([HANDBOOK], "Why do pots crack?", mode="abstractive", unsupported="flag").text
    assert set(re.findall(r"\bki\w+", written)) == {"kiln"}


def test_yes_or_no_gets_the_sentence_on_its_subject(summarizer):
    assert "for decoration only" in summarizer.summarize([HANDBOOK], "Is the copper red safe for food?").text


def test_unreadable_text_is_reported(summarizer):
    with pytest.warns(UserWarning, match="index 0"):
        assert summarizer.summarize([CHINESE, HIT], Q, mode="extractive").sentences[0].citations[0].index == 1


@pytest.mark.parametrize("options", [{"mode": "short"}, {"length": 0}, {"length": "long"}, {"unsupported": "keep"}])
def test_bad_options_are_named(summarizer, options):
    with pytest.raises(ValueError, match=next(iter(options))):
        summarizer.summarize([HIT], Q, **options)


def test_the_filter_and_the_summarizer_run_at_once(summarizer, small):
    queries, texts = map(list, zip(*PAIRS, strict=True))

    def answer(query):
        kept = [one.text for one in small.filter(query, texts).kept]
        summary = summarizer.summarize(kept, query)
        return summary.text, cited(summary, kept)

    with ThreadPoolExecutor(5) as threads:
        together = list(threads.map(answer, queries * 2))
    assert together == list(map(answer, queries)) * 2
    assert [sources for _, sources in together] == [[text] for text in texts] * 2


def test_the_rankers_input_is_the_papers(summarizer):
    tokenizer = summarizer._runtime.ranker().tokenizer
    sentence = read_sentences([Passage("# One\nA.\n# Method\nWe fire it.")])[1]
    pair = ranker_input(Query("How is it fired?").guidance(True), sentence, tokenizer, RankerSettings())
    mask, separator, encode = [tokenizer.control("[MASK]")], tokenizer.closing, tokenizer.encode
    assert pair.ids[: pair.second] == tokenizer.opening + mask + encode("is it fired?") + separator
    assert pair.ids[pair.second :] == encode("Method") + 2 * separator + encode("We fire it.") + separator


@pytest.mark.parametrize(
    ("layout", "expected"),
    [("R-top", "xy"), ("R-ranked", "yxb"), ("AR-top", "axy"), ("AIR-top", "abcdefgxy"), ("ALiR-ranked", "acdefgyxb")],
)
def test_layouts(summarizer, layout, expected):
    sections = {"Abstract": "a", "1 Introduction": "bcdefg", "Method": "xy"}
    passages = [Passage(" ".join(f"Point {c} holds." for c in own), section=(name,)) for name, own in sections.items()]
    sentences, tokenizer = read_sentences(passages), summarizer._runtime.checker().tokenizer
    ranked, settings = [sentences[i] for i in (8, 7, 1)], GeneratorSettings(layout=layout, top_k=2)
    prompt = generator_input(("", ""), 100, sentences, ranked, tokenizer, settings)
    assert "".join(one.text[6] for one in prompt.sentences) == expected
    assert prompt.ids[0] == tokenizer.control("<extra_id_93>")


def test_a_folder_of_format_1_opens_and_is_saved_with_every_part(tmp_path, monkeypatch):
    HQFSSummarizer.from_pretrained(STORED).save_pretrained(tmp_path / "model")
    before = StoredSummarizer.open(STORED, Hub())
    for module in ("stored", "format_1"):
        monkeypatch.setattr(f"rag_filters.summarizing.{module}.SHIPPED", tmp_path / "gone")
    after = StoredSummarizer.open(tmp_path / "model", Hub())
    assert replace(after, filter=replace(after.filter, base_folder=before.filter.base_folder)) == before
    loaded = HQFSSummarizer.from_pretrained(tmp_path / "model")
    assert (loaded.summarize([HIT], Q).text, loaded.check(HIT, [HIT]).supported) == (HIT, True)


def test_a_folder_of_format_1_on_another_model_writes_with_no_other_download(stock_folder, tmp_path, monkeypatch):
    folder = shutil.copytree(STORED, tmp_path / "model")
    table = json.loads((folder / "hqfs.json").read_text())
    table["generator"] = {"model": None, "revision": None, "folder": str(stock_folder("flan")), "adapter": None}
    table["ranker"]["folder"] = str(Hub().fetch(table["ranker"]["model"], table["ranker"]["revision"], any_type=True))
    table["generator_settings"]["prompt"] = "{source}"
    (folder / "hqfs.json").write_text(json.dumps(table))
    monkeypatch.setattr(Generator, "sentences", lambda *_: drafts(["On Tuesday the kiln is fired.", "Seals swim."]))
    alone = HQFSSummarizer.from_pretrained(folder, cache_dir=tmp_path / "empty", local_files_only=True)
    assert alone.summarize([HIT], Q).text == HIT
    with pytest.warns(UserWarning, match="by their words alone"):
        assert [one.supported for one in alone.summarize([HIT], Q, mode="paper").sentences] == [True, False]


def test_a_newer_format_is_refused(tmp_path):
    path = shutil.copytree(STORED, tmp_path / "model") / "hqfs.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format_version": 99}))
    with pytest.raises(ValueError, match="99"):
        HQFSSummarizer.from_pretrained(path.parent)


def test_the_command_names_each_source(capsys):
    assert main(["summarize", Q, str(HANDBOOK_FILE), "--mode=extractive", "--json"]) == 0
    *_, sentence = json.loads(capsys.readouterr().out)["sentences"]
    start = HANDBOOK.index(HIT)
    assert sentence["citations"] == [
        {"index": 0, "start": start, "end": start + len(HIT), "source": str(HANDBOOK_FILE), "title": "handbook"}
    ]
    assert main(["summarize", Q, str(HANDBOOK_FILE), "--mode=extractive"]) == 0
    assert f"{HIT} [3]\n" in capsys.readouterr().out
