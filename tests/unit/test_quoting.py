"""Reading a query, and turning attention into quotations."""

import pytest

from rag_filters import Passage, Summary
from rag_filters.filtering.attention import Attention
from rag_filters.filtering.results import Evidence
from rag_filters.summarizing.intent import read_query
from rag_filters.summarizing.quoting import QuoteBudget, Quoter
from rag_filters.text.quotations import quotations
from rag_filters.text.units import Outline
from samples import HIT, MISS, filler

COMMANDS = "Run these:\n\ntouch a.log\nchmod go+w a.log"


def quoted(texts, *places, words=100):
    """Each text has all of its attention on one word."""
    found = [Evidence(i, -i / 2, Attention((texts[i].index(word),), (1.0,))) for i, word in enumerate(places)]
    return Summary(tuple(Quoter((), list(map(Passage, texts)), found).quote(QuoteBudget(words, 0.002, 0.1, 0.1))))


@pytest.mark.parametrize(
    ("text", "place", "expected"),
    [
        (f"# Kiln\n\n{MISS} {HIT} {MISS}", "fired", f"Kiln\n{HIT}"),
        ("The kiln is fi\u2010\r\n  red **every**\r\n[Tuesday](a.md).", "kiln", HIT),
        (
            "Use ``a**b**c`` or `--force`, as :ref:`pushing <push>` says.",
            "Use",
            "Use ``a**b**c`` or `--force`, as pushing says.",
        ),
        (
            f"{MISS}\n\nTo fire:\n\n1. Load\n   it.\n2. Heat it.\n\n{MISS}",
            "Heat",
            "To fire:\n\n1. Load it.\n2. Heat it.",
        ),
        ("Type this::\n\n    if x:\n        go()\n\nDone.", "go", "Type this:\n\n    if x:\n        go()"),
        ("Type this. ::\n\n    go()\n\nDone.", "go", "Type this.\n\ngo()"),
        ("Type this:\n\n::\n\n    go()\n\nDone.", "go", "Type this:\n\ngo()"),
        *(
            (f"Run these:\n\n{style}{marks}\ntouch a.log\nchmod go+w a.log\n{marks}\n\n{MISS}", "chmod", COMMANDS)
            for marks in ("----", "------", "....")
            for style in ("", "[source, sh]\n")
        ),
        (".. note:: :func:`fire` is final.", "final", ".. note:: fire is final."),
        ("Get https://example.org/glaze[the glaze] first.", "Get", "Get the glaze first."),
        ("Get https://example.org/?sort[name] or `https://example.org/a[name]`.", "Get", None),
        ("See [Glazes][help-glazes] or [clay]( {{'/clay' | url}}).", "See", "See Glazes or clay."),
        ("See [Glazes][] and the [`--hot` flag][].", "See", "See Glazes and the `--hot` flag."),
        ("See <<kilns#heat,`:doc heat`>> or <<rota,the rota>>.", "See", "See `:doc heat` or the rota."),
        ("Call `__enter__` and `__exit__`, or `a  b` and `_x`_y.", "Call", None),
        ("- Fire\n- Flood\n- Theft", "Flood", "- Flood"),
        ("- Home\n  - Fire\n  - Flood\n- Car\n  - Theft", "Flood", "- Home\n  - Flood"),
        ("1. Load.\n   - Shelves\n   - Pots\n2. Heat.", "Pots", None),
        ("Ito: Hello. I fire it. Bye.\nAda: Thanks.", "fire", "Ito: I fire it."),
        ("## Kiln ## {#kiln}\n\nSee [the rota]({% link rota.md %}).", "See", "Kiln\nSee the rota."),
        ("***Do not open it*** yet.", "Do", "Do not open it yet."),
        ("**Bring clay. Pay first.** Then fire it.", "Bring", "Bring clay."),
        ("**Bring clay. Pay first.** Then fire it.", "Pay", "Pay first. Then fire it."),
        ("Pass **kwargs, or 2**10 and **options.", "Pass", None),
        (f"##Kilns\n\n{HIT}\n\n#Glazes and slips\n\n{MISS}", "fired", f"Kilns\n{HIT}"),
        ("#General\n\n#Post there on Fridays.", "Post", "#General\n\n#Post there on Fridays."),
        ("*Do not open it.*", "Do", "Do not open it."),
        ("Wait _at least a day_, then look.", "Wait", "Wait at least a day, then look."),
        ("Match *glaze* or *pot and *lid in int[][], a[i][] or [-a][-b], with _private and _other_.", "Match", None),
        (f"-----\nKilns\n-----\n{HIT} {MISS}", "fired", f"Kilns\n{HIT}"),
        (f"{MISS}\n\n------\n{HIT} {MISS}", "fired", HIT),
        ("| a | b |\n|---|---|\n| 1 | 2 |\n| 3 | 4 |", "3", "| a | b |\n|---|---|\n| 3 | 4 |"),
        ("## Is it free?\n\nNo. It costs a pound.\n\n## Why?\n\nRent.", "free", "Is it free?\nNo. It costs a pound."),
    ],
)
def test_a_unit_is_quoted_whole_and_without_markup(text, place, expected):
    assert quoted([text], place).text == (expected or text)


@pytest.mark.parametrize("mark", ["..", "::", "{% endif %}", ".. image:: a.png\n   :alt: A kiln"])
def test_what_speaks_only_to_a_typesetter_is_not_shown(mark):
    outline = Outline(f"{HIT}\n\n{mark}\n\n{MISS}")
    assert [one.text for one in quotations(outline, range(len(outline.segments)))] == [HIT, MISS]


def test_a_second_source_is_quoted_unless_it_repeats_the_first_or_does_not_fit():
    assert quoted([HIT, MISS], "kiln", "Otters").text == f"{HIT}\n\n{MISS}"
    assert quoted([HIT, f"{filler(30)} {HIT}"], "kiln", "kiln").text == HIT
    assert len(quoted([HIT, MISS], "kiln", "Otters", words=3).sentences) == 1


@pytest.mark.parametrize(
    "query",
    [
        "What is the key?",
        "Who wrote the article?",
        "What's the passage?",
        "How do I write a story?",
        "gate code",
        "How can I summarize my sales?",
        "How?",
    ],
)
def test_a_question_is_no_request_for_a_summary(query):
    assert (read_query(query).question, read_query(query).general) == (True, False)


@pytest.mark.parametrize(
    ("query", "topic"),
    [
        ("", ()),
        ("Please summarize these notes.", ()),
        ("What's this article about?", ()),
        ("Give me a brief overview of the glazes", ("glaze",)),
        ("What did the group say about the kiln?", ("kiln",)),
        ("Summarize glazing", ("glaze",)),
        ("Summarize trimming in cold weather.", ("trim", "cold", "weather")),
        ("Summary of kiln repairs", ("kiln", "repair")),
    ],
)
def test_a_request_for_a_summary_has_its_topic(query, topic):
    found = read_query(query)
    assert (found.question, found.general, found.topic) == (False, not topic, topic)


def test_a_query_of_12000_words_is_read_by_its_ends():
    assert read_query("what " * 12_000 + "When is the kiln fired?").question
