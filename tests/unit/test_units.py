"""What a segment brings along. In each text XX marks the chosen one, and "Rain." and "Snow." have no bearing on it."""

import json

import pytest

from rag_filters.filtering.pruning import joined
from rag_filters.text.units import Excerpt, Outline

RECORDS = [{"name": name, "about": "Comes in green. Ships flat. " * 5} for name in ("Shed", "XX", "Planter")]


def keeping(text):
    outline = Outline(text)
    excerpt = Excerpt(outline)
    excerpt.add(at for at, one in enumerate(outline.segments) if "XX" in text[one.start : one.end])
    return joined(text, excerpt.spans)


WHOLE = {
    "steps": "To fire:\n\n1. Load it. Go slowly.\n2. Heat XX.\n3. Wait.",
    "steps with code": "Fire it so.\n\n1. Stop it:\n\n```\nsvc stop\n```\n\n2. Edit XX.\n\nIt may take long."
    "\n\n3. Start it:\n\n    svc start",
    "named steps": "Fire it so.\n\nStep 1: Load it.\n\nStep 2: Heat XX.\n\nStep 3: Wait.",
    "lettered steps": "Fire it so.\n\n(a) Load it.\n(b) Heat XX.\n(c) Wait.",
    "AsciiDoc steps": "Fire it so.\n\n. Load it.\n. Heat XX.\n. Wait.",
    "nested bullets": "Bring:\n- clay\n  - red XX\n  - white\n- water",
    "a list that is announced": "For XX bring:\n- clay\n- water",
    "a fence": "Run this.\n```\na = 1. B\n\nXX\n```",
    "a listing": "Run this:\n\n----\nsvc stop\n\nsvc XX\n----",
    "an indented file": 'Create "XX.conf". E.g.:\n\n    [Device]\n    Name=lp*\n\n    [Socket]\n    Port=9100',
    "a literal block": "Write this::\n\n  svc stop\n\n  svc XX",
    "a config file": "Write this.\n\n# The first. It is needed.\n[a]\nport = 1\n\n# The second.\n[b]\nport = XX",
    "YAML": "Write this.\n\nserver:\n  port: XX\n\nclient:\n  retries: 3",
    "a function": 'Call this.\n\ndef fee(days):\n    """Find XX. Days are whole."""\n'
    "    if days < 7:\n        return 0\n\n    # It is capped.\n    return 40",
    "an option": "-q, --quiet\n       Print nothing. Errors still show XX. Use sparingly.",
    "an option on one line": "-q     Print nothing. Errors still show XX.",
    "a term": "*timeout*::\n    How long to wait. Zero is XX.",
    "a link": "See [a. XX b. C](u.md) now.",
    "a pronoun": "Ito came. She sat. She fired XX.",
    "an exception": "Tickets are refunded XX. However, early ones are final.",
    "an exception below": "Tickets are refunded XX.\n\nHowever, early ones are final.",
    "a warning": "Press XX to erase it.\n\nWarning: this is final.",
    "a quoted warning": "Press XX to erase it.\n\n> **Note** This is final.",
    "a directive": "Press XX to erase it.\n\n.. warning::\n\n   This is final. No copy is kept.",
    "wrapped text": "The kiln is fired by Mr\nIto and by XX on every\nTuesday.",
}


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("name", WHOLE)
def test_a_unit_stays_whole_and_its_neighbours_go(name, ending):
    unit = WHOLE[name].replace("\n", ending)
    assert keeping(f"Rain.{ending * 2}{unit}{ending * 2}Snow.") == unit


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("# Kiln\nRain. Fire XX. Snow.", "# Kiln\n\n[...]\n\nFire XX."),
        ("Rain.\n\nKiln\n~~~~\n\nSnow. Fire XX.", "Kiln\n~~~~\n\n[...]\n\nFire XX."),
        ("Rain.\n\n== Kiln\n\nSnow. Fire XX.", "== Kiln\n\n[...]\n\nFire XX."),
        ("Rain.\n4.2 Firing the kiln\nSnow. Fire XX.", "4.2 Firing the kiln\n\n[...]\n\nFire XX."),
        ("Q: Rain?\nA: No.\n\nQ: Is XX free?\nA: No. Pay ten.\n\nQ: Snow?\nA: No.", "Q: Is XX free?\nA: No. Pay ten."),
        ("Rain.\n\nIs it free?\n\nNot now. Snow. Pay XX.", "Is it free?\n\nNot now. [...] Pay XX."),
        ("Rain.\n\n|a|b|\n|-|-|\n|1|2|\n|XX. Y|4|\n|5|6|", "|a|b|\n|-|-|\n| [...] |\n|XX. Y|4|"),
        ('a,b\n1,2\n"XX, y",4\n5,6', 'a,b\n\n[...]\n\n"XX, y",4'),
        ("a\tb\n1\t2\nXX\t4\n5\t6", "a\tb\n\n[...]\n\nXX\t4"),
        ("Name   Fee\nAl     2\nXX     4\nBo     6", "Name   Fee\n\n[...]\n\nXX     4"),
        (
            "<table><tr><th>a</th></tr><tr><td>1</td></tr><tr><td>XX</td></tr></table>",
            "<table><tr><th>a</th></tr> [...] <tr><td>XX</td></tr></table>",
        ),
    ],
)
def test_a_part_keeps_its_heading_its_question_or_its_header(text, expected):
    assert keeping(text) == expected


@pytest.mark.parametrize("indent", [None, 2])
def test_a_json_record_stays_whole(indent):
    kept = keeping(json.dumps(RECORDS, indent=indent))
    assert json.loads(kept[kept.index("{") :].rstrip(",")) == RECORDS[1]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("svc stop\nsvc XX\n```\n\nRain.\n\n```\nsnow\n```", "svc stop\nsvc XX\n```"),
        ("Rain.\n\nRun it:\n```sh\nsvc XX. Stop\n\nsvc start", "Run it:\n```sh\nsvc XX. Stop\n\nsvc start"),
        ("the lid. Go slowly.\n3. Heat XX.\n4. Wait.\n\nSnow.", "the lid. Go slowly.\n3. Heat XX.\n4. Wait."),
        ("A line that lost its indent and is con-\n       tinued. Rain.\n\n       Fire XX.", "Fire XX."),
    ],
)
def test_a_chunk_may_begin_or_end_inside_a_unit(text, expected):
    assert keeping(text) == expected


def test_code_keeps_the_indentation_of_its_first_line():
    outline = Outline("# Kiln\n\n    if hot:\n        wait()\n\n# Rain")
    excerpt = Excerpt(outline)
    excerpt.add([1])
    assert joined(outline.text, excerpt.spans) == "# Kiln\n\n    if hot:\n        wait()"
