"""No unit is quoted or kept without what governs it, and markup is never quoted or cited."""

import re
from itertools import count
from random import Random

import pytest

from rag_filters import Passage, Summary
from rag_filters.filtering.attention import Attention
from rag_filters.filtering.pruning import cuts, joined
from rag_filters.filtering.results import Evidence
from rag_filters.passages import with_metadata
from rag_filters.summarizing.extracts import quotes
from rag_filters.summarizing.hqfs.sentences import read_sentences
from rag_filters.summarizing.quoting import QuoteBudget, Quoter
from rag_filters.summarizing.request import cut_sections
from rag_filters.text.pages import read_page
from samples import HIT, MISS, filler


def generated(random):
    """A document in Markdown or HTML, and for each of its marker words, those of the lines that govern it."""
    html, numbers, blocks, governed, headings = random.random() < 0.3, count(), [], {}, []

    def marker(*above):
        governed[word := f"Word{next(numbers)}x"] = [*headings, *above]
        return word

    def items(above, depth):
        ordered, lines = random.random() < 0.3, []
        for number in range(1, random.randint(2, 6)):
            word = marker(*above)
            text = f"{word} is here." + f" {filler(random.choice([8, 70]))}" * (random.random() < 0.2)
            inner = items([*above, word], depth + 1) if depth < 2 and random.random() < 0.25 else ""
            bullet = "    " * depth + (f"{number}." if ordered else "-")
            lines.append(f"<li>{text}{inner}</li>" if html else f"{bullet} {text}" + f"\n{inner}" * bool(inner))
        tag = "ol" if ordered else "ul"
        return f"<{tag}>{''.join(lines)}</{tag}>" if html else "\n".join(lines)

    def paragraph(text):
        return f"<p>{text}</p>" if html else text

    for _ in range(random.randint(1, 5)):
        del headings[random.randint(0, min(len(headings), 3)) :]
        headings.append(f"Heading{next(numbers)}x")
        level = len(headings)
        blocks.append(f"<h{level}>{headings[-1]}</h{level}>" if html else f"{'#' * level} {headings[-1]}")
        for kind in random.choices(["prose", "list", "table"], k=random.randint(1, 3)):
            lead = f"Lead{next(numbers)}x"
            if kind == "prose":
                blocks.append(paragraph(f"{filler(16)} {marker()} stands here. {MISS}"))
            elif kind == "list":
                blocks += [paragraph(f"{MISS} Never do what {lead} names:"), items([lead], 0)]
            else:
                rows = [[lead, "Fee"], *([marker(lead), "5"] for _ in range(3))]
                lines = [f"<tr><td>{a}</td><td>{b}</td></tr>" if html else f"| {a} | {b} |" for a, b in rows]
                blocks.append(
                    f"<table>{''.join(lines)}</table>" if html else "\n".join([lines[0], "|---|---|", *lines[1:]])
                )
    return "\n\n".join(blocks).replace("\n", random.choice(["\n", "\r\n"])), governed


def attending(text, *words):
    starts = sorted(text.index(word) for word in words)
    return Attention(tuple(starts), (1.0,) * len(starts))


@pytest.mark.parametrize("seed", range(150))
def test_a_governing_heading_or_lead_in_is_never_missing(seed):
    random = Random(seed)
    text, governed = generated(random)
    words, visible = random.choices(list(governed), k=2), read_page(Passage(text)).passage
    quoter = Quoter((), [visible], [Evidence(0, 0.0, attending(visible.text, *words))])
    extracted = [one for one in read_sentences([visible]) if any(word in one.text for word in words)]
    answers = [
        Summary(tuple(quoter.quote(QuoteBudget(random.choice([5, 200]), 0.002, 0.03, 0.03)))).text,
        Summary(tuple(quotes(extracted))).text,
        *(joined(text, cut.spans or [(0, len(text))]) for cut in cuts(text, attending(text, *words), 0.9, graded=True)),
    ]
    for answer in answers:
        assert any(word in answer for word in words)
        for found in re.finditer(r"Word\d+x", answer):
            assert [one for one in governed[found[0]] if one not in answer[: found.start()]] == []


@pytest.mark.parametrize(
    ("text", "visible"),
    [
        (f"---\ntitle: Kiln\ntags: [a]\n---\n{HIT}", HIT),
        (f"\ufeff---\r\nlayout: page\r\n---\r\n\r\n{HIT}", HIT),
        ("---\ntitle: Kiln\ncut: sho", ""),
        (f"- /old/kiln/\nlayout: page\n---\n{HIT}", HIT),
        ('The <b>kiln</b> is fired <a href="a>b">every</a> Tuesday.<!-- not\nFriday -->', HIT),
        (f'<script>if (a<b) x = "<p>Friday</p>"</script><style>p {{}}</style><p>{HIT}</p>', HIT),
        (f"x = 1;</script>\n<p>{HIT}</p>\n<!-- cut sho", HIT),
        ('class="a" id="b">The <b>kiln</b> is fired every Tuesday.<span class="x', HIT),
        ("Fish &amp; chips, AT&T, 5&nbsp;kg, 10<sup>3</sup>", "Fish & chips, AT&T, 5 kg, 10^3"),
        ("<ol><li><p>Load</p><ul><li>pots</li></ul></li><li>Heat</li></ol>", "1. Load\n   - pots\n2. Heat"),
        ("<table><tr><th>a<th>b<tr><td>1<td>2</table>", "| a | b |\n| 1 | 2 |"),
        ("<pre><code>if a &lt; b:\n    go()</code></pre>", "```\nif a < b:\n    go()\n```"),
        *(
            (text, text)
            for text in (
                "Write `<b>x</b>` or ``<!-- a -->``.",
                "```html\n<p>x &amp; y</p>\n```",
                "Write this:\n\n    <p>x</p>",
                "cp <source> <dir>, if a<b and c>d, with List<String> or <ito@example.org>",
                "---\nkind: Pod\n---\nkind: Service",
                "---\nKiln\n---\nIt is hot.",
            )
        ),
    ],
)
def test_a_page_shows_what_its_reader_sees(text, visible):
    page = read_page(Passage(text))
    assert re.sub(r" +\n", "\n", page.passage.text).strip() == visible
    if text != visible != "":
        cited = " ".join(text[one.start : one.end] for one in page.cite(0, 0, len(page.passage.text)))
        assert not re.search(r"<\w|</|<!|title:|layout:|Friday", cited)


@pytest.mark.parametrize(
    ("line", "title"), [('title: "A: b"', "A: b"), ("title: A: b", "A: b"), ("title: 2024", "2024")]
)
def test_a_title_in_front_matter_is_a_title(line, title):
    text = f"---\n{line}\n---\n{HIT}"
    assert read_page(Passage(text, source="a.md")).passage.name == title
    assert read_page(Passage(text, "Given")).passage.name == "Given"


def test_pruning_keeps_front_matter_and_a_script_that_is_asked_about():
    text = f"---\ntitle: Kiln\n---\n{filler(40)} {HIT} {filler(40)}\n<script>start()</script>"
    assert joined(text, cuts(text, attending(text, "fired"), 0.9)[-1].spans).startswith(
        "---\ntitle: Kiln\n---\n\n[...]"
    )
    assert cuts(text, attending(text, "start"), 0.9)[-1].spans == ()


@pytest.mark.parametrize(
    ("metadata", "hidden", "read", "shown"),
    [
        ({"source": "/home/ada/oat_scones.md"}, (), "oat scones", "oat scones"),
        ({"source": "https://u:p@example.org/refunds/?key=1"}, (), "refunds", "refunds"),
        ({"file_name": "index.md", "file_path": "refunds/index.md"}, (), "refunds", "refunds"),
        ({"title": "Rules", "source": "a.md", "Header 2": "Pets"}, (), "Rules, Pets", "Rules, Pets"),
        ({"file_name": "layoffs.md", "header_path": "/Dates/"}, ("file_name",), "layoffs, Dates", "Dates"),
        ({"title": "Layoffs", "section": "Ada"}, ("title", "section"), "Layoffs, Ada", ""),
    ],
)
def test_metadata_names_a_text_and_hidden_keys_are_only_read(metadata, hidden, read, shown):
    passage = with_metadata(Passage(HIT), metadata, hidden_keys=hidden)
    assert (passage.heading, passage.public().heading) == (read, shown)


def test_a_long_source_is_covered_by_sections_that_carry_their_headings():
    text = "\n\n".join(f"## Part {number}\n\n{filler(400, number)}" for number in range(4))
    (short, *found) = cut_sections([Passage(HIT), Passage(text, "Book", section=("One",))])
    assert short[1] == Passage(HIT)
    assert " ".join(passage.text for _, passage in found).split() == text.split()
    for place, passage in found:
        part = re.findall(r"Part \d", text[: place.end])[-1]
        assert (passage.text, len(passage.text) <= 1400) == (text[place.start : place.end], True)
        assert passage.heading == "Book, One" + f", {part}" * (part not in passage.text)


@pytest.mark.parametrize(
    ("text", "visible"),
    [
        ("{% list icon='x' size=2 %}\nFire it.\n{% endlist %}", "Fire it."),
        ("{% item %} Fire it{% enditem %}\r\nCool it\r\n{%- include a.html -%}\r\n{: .wide}", "Fire it\n\nCool it"),
        ("<b>Fire</b>\n{% endif %}\n<b>it</b>", "Fire\n\nit"),
        ("{% details Fire it when? %} On Tuesdays.", "Fire it when?\n\nOn Tuesdays."),
        ("Ask in {% channel 'kilns' %}\nor add {% token %} to it.", None),
        ("```\n{% endif %}\n```\n\n    {% endif %}\n\n`{% endif %}`", None),
    ],
)
def test_template_tags_are_hidden_unless_they_say_something(text, visible):
    page = read_page(Passage(text))
    assert re.sub(r"\s*\n\n\s*", "\n\n", page.passage.text).strip() == visible if visible else not page.has_markup
    start = page.passage.text.find("Fire")
    assert start < 0 or text[slice(*page.origin(start, start + 4))] == "Fire"
