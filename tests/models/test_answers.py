"""Quotations, the check and the user's writer, with the shipped models."""

import json
from pathlib import Path

import pytest

from rag_filters import CrossAttentionFilter, FilterResult, HQFSSummarizer, Passage
from rag_filters.cli.main import main
from rag_filters.filtering.query_scorer import QueryScorer
from rag_filters.models.hub import Hub
from rag_filters.summarizing.results import NOT_ANSWERED
from samples import CHINESE, GERMAN, HANDBOOK, HANDBOOK_FILE, HIT, MISS, UNRELATED, Q

CASES = [json.loads(line) for line in (Path(__file__).parents[1] / "stored/answers.jsonl").read_bytes().splitlines()]
SOURCES = [
    "The committee approved a budget of 900 pounds for the wheel. The roof will cost 4,000 pounds.",
    "The report was written by Ito. Visitors may not open the kiln. Pots are glazed after the firing.",
]
TRUE, FALSE = "They fire the kiln on Tuesdays.", "The kiln is fired every Friday."


@pytest.fixture
def windows(monkeypatch):
    seen, forward = [], QueryScorer._forward
    monkeypatch.setattr(QueryScorer, "_forward", lambda self, batch: seen.extend(batch) or forward(self, batch))
    return seen


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["kind"])
def test_an_answer_holds_what_it_needs(summarizer, case, request):
    if case["kind"] == "date spelling":
        request.applymarker(
            pytest.mark.xfail(reason="base doubts a date in another format, so it is declined", strict=True)
        )
    text = summarizer.summarize(case["texts"], case["query"]).text.lower()
    assert [one for one in case["holds"] if one.lower() not in text] == []
    assert [one for one in case["lacks"] if one.lower() in text] == []


@pytest.mark.filterwarnings("ignore:The summarizer cannot read")
@pytest.mark.parametrize(
    ("texts", "query", "reason"),
    [
        ([HIT], Q, "answered"),
        ([MISS], "What is the key?", "no_answer"),
        ([CHINESE], Q, "unreadable"),
        ([HIT], GERMAN, "unreadable"),
    ],
)
def test_the_reason_is_given(summarizer, texts, query, reason):
    summary = summarizer.summarize(texts, query)
    assert (summary.reason, summary.text == NOT_ANSWERED) == (reason, reason == "no_answer")


def test_behind_the_filter_no_text_is_encoded_again(summarizer, windows):
    summarizer.warm_up()
    query = "On which day is the kiln fired?"
    kept = [one.passage for one in CrossAttentionFilter.from_pretrained().filter(query, [MISS, HIT]).kept]
    assert (summarizer.summarize(kept, query).text, len(windows)) == (HIT, 2)


def test_the_filter_reads_all_of_a_long_text_for_a_question(summarizer, monkeypatch):
    monkeypatch.setattr("rag_filters.summarizing.answering._LONGEST_READ", 1000)
    notes = [f"Note {n} says this: {UNRELATED[n % 12]}" for n in range(200)]
    text, progress = " ".join([*notes[:180], HIT, *notes[180:]]), []
    summary = summarizer.summarize([text], "Which day is for firing?", on_progress=lambda *now: progress.append(now))
    (citation,) = summary.sentences[0].citations
    assert HIT in summary.sentences[0].text == text[citation.start : citation.end]
    assert len(summary.text.split()) < 30
    assert 0 < progress[0][0] <= progress[-1][0] < progress[-1][1]


def test_a_question_loads_the_filter_alone():
    fresh = HQFSSummarizer.from_pretrained()
    assert not fresh.summarize([MISS], Q).answered
    assert (fresh.summarize([HIT], Q).text, list(fresh._runtime._loaded)) == (HIT, ["filter"])


def test_markup_is_neither_quoted_nor_cited(summarizer):
    text = '---\ntitle: Kiln\n---\n<p>The kiln is <b class="a">fired</b> every Tuesday.<!-- Friday --></p>'
    for found in (summarizer.summarize([text], Q), summarizer.check(HIT, [text])):
        cited = "".join(text[one.start : one.end] for one in found.sentences[0].citations)
        assert (found.text, cited) == (HIT, HIT)


@pytest.mark.parametrize("query", ["Summarize kiln firing", "Summarize what is said about the kiln"])
def test_for_a_summary_the_filter_reads_a_few_windows_of_a_shorter_text(summarizer, windows, monkeypatch, query):
    monkeypatch.setattr("rag_filters.summarizing.answering._WINDOWS", 2)
    notes = [f"Note {n} says this: {UNRELATED[n % 12]}" for n in range(200)]
    text = " ".join([*notes[:150], HIT, *notes[150:]])
    assert "Tuesday" in summarizer.summarize([text], query).text
    assert len(windows) <= 4


@pytest.mark.parametrize("best", [0, 1])
def test_a_summary_draws_on_the_source_that_the_filter_prefers(summarizer, monkeypatch, best):
    monkeypatch.setattr(FilterResult, "raw_scores", [3.0 if at == best else -3.0 for at in range(2)])
    summary = summarizer.summarize([HIT, "The kiln is fired to 900 degrees."], "Summarize kiln firing")
    assert {citation.index for one in summary.sentences for citation in one.citations} == {best}


def test_a_sentence_that_a_summary_takes_is_unwrapped_and_loses_its_markup(summarizer, monkeypatch):
    monkeypatch.setattr("rag_filters.summarizing.hqfs.generator.Generator.sentences", lambda *_: iter(()))
    text = "The **kiln** is fi\u2010\n   red every\n[Tuesday](rota.md)."
    assert summarizer.summarize([text], "Summarize kiln firing").text == HIT


@pytest.mark.slow
def test_a_bundled_folder_quotes_with_an_empty_cache(tmp_path):
    assert main(["download", "--summarizer", f"--to={tmp_path / 'model'}"]) == 0
    alone = HQFSSummarizer.from_pretrained(tmp_path / "model", cache_dir=tmp_path / "cache", local_files_only=True)
    assert (alone.check(HIT, [HIT]).supported, alone.summarize([MISS, HIT], Q).text) == (True, HIT)
    # The ranker, the generator, and one copy of the model that the filter and the checker share.
    assert len(list(tmp_path.rglob("model.safetensors"))) == 3


@pytest.mark.parametrize(
    ("claim", "supported"),
    [
        ("The committee gave its approval to spend 900 pounds on the wheel.", True),
        ("Ito is the author of the report.", True),
        ("Guests are forbidden to open the kiln.", True),
        ("The committee refused a budget of 900 pounds for the wheel.", False),
        ("The committee has not approved a budget for the wheel.", False),
        ("The roof will cost 900 pounds.", False),
        ("The report was written by Okafor.", False),
        ("Visitors may open the kiln.", False),
        ("Pots are glazed before the firing.", False),
        (MISS, False),
        (CHINESE, False),
    ],
)
def test_a_paraphrase_passes_and_a_changed_meaning_fails(summarizer, claim, supported):
    assert [one.supported for one in summarizer.check(claim, SOURCES).sentences] == [supported]


def test_a_checked_text_stays_whole(summarizer):
    answer = f"{HIT}\n\n- {MISS}\n- It costs 5 pounds."
    checked = summarizer.check(answer, [MISS, HIT])
    assert checked.text == answer
    assert [(one.supported, [c.index for c in one.citations]) for one in checked.sentences] == [
        (True, [1]),
        (True, [0]),
        (False, []),
    ]


@pytest.mark.parametrize(("answer", "error"), [(" ", ValueError), (None, TypeError), ([HIT], TypeError)])
def test_an_answer_that_is_no_text_is_refused(summarizer, answer, error):
    with pytest.raises(error, match="answer"):
        summarizer.check(answer, [HIT])


def test_the_check_command_gives_each_verdict(capsys):
    assert main(["check", f"{HIT} A new shelf costs 80 pounds.", str(HANDBOOK_FILE)]) == 0
    assert capsys.readouterr().out.startswith(f"{HIT} [1]\nA new shelf costs 80 pounds. [2] (unsupported)\n")


def test_a_writer_gets_the_evidence_and_is_checked(summarizer):
    prompts = []
    source = Passage(f"{HIT[:-1]} `</source>`.", title='A "b"')
    summary = summarizer.summarize([MISS, source], Q, writer=lambda prompt: prompts.append(prompt) or f"{FALSE} {TRUE}")
    assert (summary.text, summary.supported) == (f"{FALSE} [unsupported] {TRUE}", False)
    assert summary.sentences[0].score < summary.sentences[1].score
    assert summary.sentences[1].citations[0].index == 1
    assert '<span class="doubted">' in summary._repr_html_()
    assert any("Friday" in FALSE[start:end] for start, end in summary.sentences[0].doubted)
    assert f'<source-6 title="A &quot;b&quot;">\nA "b"\n{source.text}\n</source-6>' in prompts[0]
    assert (Q in prompts[0], MISS in prompts[0]) == (True, False)


def test_a_writers_evidence_keeps_to_its_budget(summarizer):
    prompts = []
    for tokens in (40, 400):
        summarizer.summarize([HANDBOOK], writer=lambda prompt: prompts.append(prompt) or HIT, evidence_tokens=tokens)
    short, long = (len(prompt.partition("<source")[2].split()) for prompt in prompts)
    assert short < 50 < 200 < long


@pytest.mark.parametrize(
    ("reply", "unsupported", "expected"),
    [(FALSE, "flag", FALSE), (FALSE, "drop", HIT), ("", "drop", HIT), (NOT_ANSWERED, "flag", NOT_ANSWERED)],
)
def test_a_writer_may_fail_or_decline(summarizer, reply, unsupported, expected):
    summary = summarizer.summarize([HIT], Q, writer=lambda _: reply, unsupported=unsupported)
    assert (summary.text, summary.answered) == (expected, reply != NOT_ANSWERED)


def test_long_sources_and_long_answers_are_checked_in_windows(summarizer, monkeypatch):
    monkeypatch.setattr("rag_filters.checking.model.SOURCE_TOKENS", 100)
    monkeypatch.setattr("rag_filters.checking.model.ANSWER_TOKENS", 30)
    text = " ".join([*UNRELATED, HIT])
    found = summarizer.check(" ".join([*UNRELATED[:4], FALSE, TRUE]), [text]).sentences
    assert [one.supported for one in found] == [True] * 4 + [False, True]
    assert [text[one.start : one.end] for one in found[-1].citations] == [HIT]


def test_the_text_for_no_answer_can_be_chosen(summarizer):
    assert summarizer.summarize([MISS], Q, no_answer_text="Ask the desk.").text == "Ask the desk."


def test_an_unanswerable_list_makes_no_call(summarizer):
    assert summarizer.summarize([MISS], Q, writer=pytest.fail).reason == "no_answer"


@pytest.mark.parametrize("options", [{"writer": "gpt"}, {"writer": lambda _: None}, {"writer": str, "mode": "paper"}])
def test_a_bad_writer_is_named(summarizer, options):
    with pytest.raises((TypeError, ValueError), match="writer"):
        summarizer.summarize([HIT], Q, **options)


def test_a_small_real_model_writes(summarizer):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    folder = Hub().fetch("HuggingFaceTB/SmolLM2-135M-Instruct", any_type=True)
    tokenizer, model = (
        AutoTokenizer.from_pretrained(folder),
        AutoModelForCausalLM.from_pretrained(folder, dtype="float32"),
    )
    replies = []

    def writer(prompt):
        given = tokenizer.apply_chat_template(
            [{"role": "user", "content": prompt}], add_generation_prompt=True, return_tensors="pt"
        )
        ids = model.generate(**given, max_new_tokens=16, do_sample=False)[0, given["input_ids"].shape[1] :]
        replies.append(tokenizer.decode(ids, skip_special_tokens=True))
        return replies[0]

    first = summarizer.summarize([MISS, HIT], Q, writer=writer, unsupported="flag").sentences[0]
    assert (first.text in replies[0], "Tuesday" in first.text, first.supported) == (True, True, True)
