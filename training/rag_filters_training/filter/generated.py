"""Lists that public data sets lack, built from templates and from the sampled lists. Labels follow by construction."""

import json
import re
import string
from collections.abc import Callable, Sequence
from random import Random

from rag_filters.data.examples import Example
from rag_filters.passages import Passage
from rag_filters.text.segments import split
from rag_filters_training.filter.marked import MarkedExample
from rag_filters_training.filter.variations import answered, echo, keywords, labelled, misspell, ramble

_SUBJECTS = (
    "ticket sales|membership fees|grant income|rental income|cafe takings|donations|total income|interest received",
    "wages|rent and rates|travel costs|insurance|repairs|training costs|legal fees|total costs|advertising spend",
    "admissions|outpatient visits|bed days|operations|emergency calls|nursing staff|waiting list|discharges",
    "electricity use|gas use|water use|landfill waste|recycled waste|fleet emissions|solar output|total emissions",
    "new students|graduates|teaching staff|research grants|library loans|scholarships|exchange students|dropouts",
    "active users|new accounts|cancelled accounts|support tickets|page views|failed payments|refunds|trial signups",
    "stock on hand|money owed to us|bank loans|buildings|vehicles|reserves|unpaid bills|cash at bank|tax due",
    "cargo handled|ship arrivals|container traffic|ferry passengers|fuel sold|berth fees|crane hours|delays",
)
_QUESTIONS = (
    "What was the {row} in {late}?",
    "How much was {row} for {early}?",
    "By how much did {row} change from {early} to {late}?",
    "What is the average {row} over {early} and {late}?",
    "In which year was {row} higher?",
    "Work out the growth of {row} in {late}, in percent",
    "What is the ratio of {row} to {other} in {late}?",
    "Which was larger in {early}, {row} or {other}?",
    "{row} {early} vs {late}",
)
_WITHOUT_FIGURES = (
    "The way in which {row} is recorded was reviewed in {late}, and the method stays as it was.",
    "The table below sets out {row} and {other} for {early} and {late}.",
    "Staff who report on {row} should send their returns to the office by the end of the year.",
    "The committee will discuss {row} and {other} when it meets in {late}.",
)
_WITH_FIGURES = (
    "In {late}, {row} came to {first}, against {second} in {early}. The figure for {other} was {third} in both.",
    "We recorded {row} of {first} for {late} ({early}: {second}), with {other} steady at {third}.",
)
_CAUSES = ("a new contract", "the move to a larger site", "a long winter", "higher prices", "a change in the rules")

_SMALL_TALK = (
    "hi|hello|hey there|good morning|good evening|howdy|yo|hi again|thanks|thank you so much|many thanks|cheers|"
    "thx|thanks, that helped|great, thank you|much appreciated|ok|okay then|got it|I see|sounds good|makes sense|"
    "cool|nice one|awesome|perfect|lol|haha|hmm|wow|oops|yes|no|yes please|no thanks|sure|never mind|sorry|"
    "my bad|bye|goodbye|see you later|good night|have a nice day|take care|that's all for now|how are you|"
    "how's it going|what's up|how was your day|who are you|what's your name|are you a bot|are you still there|"
    "nice to meet you|you're welcome|well done|you are great|just testing|one moment|I'm fine|can you help me"
).split("|")
_ID_SHAPES = ("AAA-####", "ERR_####", "E####", "AA#####", "0x######A#", "AAAA-##", "#####", "INC00#####", "AA-###-AA")
_ID_QUERIES = ("{}", "{}", "{}", "error {}", "ticket {}", "what is {}", "status of {}?", "How do I fix {}?")
_ID_SENTENCES = (
    "Ticket {} was closed after the patch went out.",
    "Error {} means that the upstream service timed out.",
    "{}: the disk is full. Free some space and retry.",
    "See {} for the steps to reproduce.",
    "The import job failed with code {} last night.",
    "Order {} has left the warehouse.",
    "{} is assigned to the billing team and is still open.",
)
# Each topic has the names of its rows and the names of its columns.
_RECORDS = (
    ("starter plan|team plan|business plan|trial plan", "monthly price|seat limit|storage quota|support hours"),
    ("north depot|harbour depot|airport depot|city depot", "parcels shipped|late deliveries|staff count|floor area"),
    ("web server|job queue|search index|mail relay", "port|timeout|max connections|retry limit"),
    ("oak desk|floor lamp|office chair|book shelf", "weight|unit cost|units in stock|warranty months"),
    ("wheat|barley|maize|potatoes", "yield|planted hectares|export volume|water use"),
    ("red line|coast line|night bus|river ferry", "daily riders|fare|number of stops|trip minutes"),
    ("retail|licensing|consulting|hardware", "sales|operating costs|headcount|profit"),
    ("lentil soup|apple pie|fried rice|bean salad", "calories|cooking time|servings|protein"),
)
_RECORD_QUERIES = (
    "What is the {1} of the {0}?",
    "{0} {1}",
    "Show the {1} for {0}",
    "How does {1} compare across them?",
)


def reports(pool: Sequence[Example], random: Random) -> Example:
    """The table or sentence with the figures asked for, beside a table of other rows and a sentence with none."""
    rows = random.choice(_SUBJECTS).split("|")
    random.shuffle(rows)
    late = random.randint(2003, 2026)
    words = {"row": rows[0], "other": rows[1], "late": late, "early": late - 1}
    figures = {name: _figure(random) for name in ("first", "second", "third")}
    years = [late - back for back in range(random.randint(2, 3))]
    relevant = _table(rows[: random.randint(2, 5)], years, random)
    if random.random() < 0.25:
        relevant = random.choice(_WITH_FIGURES).format(**words, **figures)
    query, near_miss = random.choice(_QUESTIONS).format(**words), random.choice(_WITHOUT_FIGURES).format(**words)
    if random.random() < 0.2:
        query, near_miss = f"Why did {rows[0]} rise in {late}?", relevant
        relevant = f"The rise in {rows[0]} in {late} came mostly from {random.choice(_CAUSES)}."
    texts = (relevant, near_miss, _table(rows[5:], years, random))
    named = [f"| {row} |" for row in rows if row.lower() in query.lower()]
    return MarkedExample.by_phrases(Example(query, tuple(map(Passage, texts)), (True, False, False)), named)


def _figure(random: Random) -> str:
    return f"{random.uniform(1, 10 ** random.randint(2, 5)):,.{random.choice((0, 0, 1))}f}"


def _table(rows: Sequence[str], years: Sequence[int], random: Random) -> str:
    body = ([row.capitalize(), *(_figure(random) for _ in years)] for row in random.sample(rows, len(rows)))
    lines = [["", *map(str, years)], ["---"] * (len(years) + 1), *body]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def small_talk(pool: Sequence[Example], random: Random) -> Example:
    """A greeting or thanks, to which nothing is relevant."""
    query = ", ".join(random.sample(_SMALL_TALK, random.choice((1, 1, 1, 2))))
    query = random.choice((query, query.capitalize())) + random.choice(("", "", "!", ".", "?"))
    passages = (Passage(_sentence(pool, random)), Passage(_sentence(pool, random)), _passage(pool, random))
    return Example(query, passages, (False,) * len(passages))


def identifiers(pool: Sequence[Example], random: Random) -> Example:
    """An error code or ticket id, among documents that hold a similar one, another one or none."""
    shape = random.choice(_ID_SHAPES)
    target, other = (re.sub("[A#]", lambda slot: _random_character(slot[0], random), shape) for _ in range(2))
    index = random.choice([i for i, character in enumerate(target) if character.isdigit()])
    similar = target[:index] + random.choice(string.digits.replace(target[index], "")) + target[index + 1 :]
    texts = []
    for identifier in (target, similar, other):
        parts = [_sentence(pool, random) for _ in range(random.choice((0, 0, 1, 2)))]
        parts.insert(random.randint(0, len(parts)), random.choice(_ID_SENTENCES).format(identifier))
        texts.append(" ".join(parts))
    passages = tuple(map(Passage, [*texts, _sentence(pool, random)]))
    return Example(random.choice(_ID_QUERIES).format(target), passages, (True, False, False, False))


def records(pool: Sequence[Example], random: Random) -> Example:
    """A table, JSON or code that holds the figure asked for, beside others that do not."""
    (rows, columns), other = ((r.split("|"), c.split("|")) for r, c in random.sample(_RECORDS, 2))
    random.shuffle(rows)
    random.shuffle(columns)
    query = random.choice(_RECORD_QUERIES).format(rows[0], columns[0])
    texts = [_record(rows[:3], columns[:2], random), _record(rows[1:], columns[2:], random)]
    texts.append(_record(other[0][:2], other[1][:2], random))
    return Example(query, tuple(map(Passage, texts)), (True, False, False))


def off_topic(pool: Sequence[Example], random: Random) -> Example:
    """A real query with its evidence, an unrelated sentence and an unrelated record."""
    example, evidence = _short_evidence(pool, random)
    rows, columns = (part.split("|")[:2] for part in random.choice(_RECORDS))
    texts = (evidence, _sentence(pool, random), _record(rows, columns, random))
    return Example(example.query, tuple(map(Passage, texts)), (True, False, False))


def strays(pool: Sequence[Example], random: Random) -> Example:
    """A real query over another query's documents, to which nothing is relevant."""
    asked, other = random.choices(pool, k=2)
    passages = tuple(p for p in other.passages[:2] if p not in asked.passages) or (Passage(_SMALL_TALK[0]),)
    return Example(asked.query, passages, (False,) * len(passages))


def terse(pool: Sequence[Example], random: Random) -> Example:
    """A hastily typed query with its evidence, and two short unrelated sentences."""
    example, evidence = _short_evidence(pool, random)
    query = random.choice((example.query, keywords(example.query), keywords(example.query).lower()))
    for _ in range(random.choice((0, 0, 1, 2))):
        query = misspell(query, random)
    others = [min((_sentence(pool, random) for _ in range(8)), key=len) for _ in range(2)]
    return Example(query, tuple(map(Passage, (evidence, *others))), (True, False, False))


def buried(pool: Sequence[Example], random: Random) -> Example:
    """One sentence of evidence in unrelated text, and that text without it."""
    query, evidence, whole, filler = _bury(pool, random, most_sentences=10)
    return MarkedExample.by_phrases(Example(query, (Passage(whole), Passage(filler)), (True, False)), [evidence])


def diluted(pool: Sequence[Example], random: Random) -> Example:
    """The same evidence alone and in a long unrelated text, which are equally relevant, and that text without it."""
    query, evidence, whole, filler = _bury(pool, random, most_sentences=20)
    passages = (Passage(whole), Passage(evidence), Passage(filler))
    return MarkedExample.by_phrases(Example(query, passages, (True, True, False)), [evidence])


def rambling(pool: Sequence[Example], random: Random) -> Example:
    """A question in the middle of chatty sentences, with its evidence and two of its distractors."""
    example, evidence = _short_evidence(pool, random)
    texts = [evidence, *_distractors(example)[:2]]
    return Example(ramble(example.query, random), tuple(map(Passage, texts)), _first_is_relevant(texts))


def chunks(pool: Sequence[Example], random: Random) -> Example:
    """Evidence inside a chunk of up to about 1,024 tokens, and a chunk of distractors alone."""
    example, evidence = _short_evidence(pool, random)
    filler = [*_distractors(example), *(_passage(pool, random).text for _ in range(6))]
    words = " ".join(filler).split()[: random.randint(250, 650)]
    index = random.choice([0, *(i for i, word in enumerate(words, 1) if word.endswith("."))])
    texts = [" ".join([*words[:index], evidence, *words[index:]]), " ".join(words[len(words) // 2 :])]
    return Example(example.query, tuple(map(Passage, texts)), _first_is_relevant(texts))


def any_size(pool: Sequence[Example], random: Random) -> Example:
    """From 1 to 20 short documents, of which one is relevant, or all, or none."""
    example, evidence = _short_evidence(pool, random)
    size = random.choice((1, 1, 2, 5, 10, 20))
    kind = random.choice(("one", "all", "none"))
    if kind == "all":
        texts = [f"{_sentence(pool, random)} {evidence}" for _ in range(min(size, 4))]
        return Example(example.query, tuple(map(Passage, texts)), (True,) * len(texts))
    others = [" ".join(text.split()[:30]) for text in _distractors(example)]
    others += [_sentence(pool, random) for _ in range(size)]
    texts = ([evidence, *others] if kind == "one" else others)[:size]
    return Example(example.query, tuple(map(Passage, texts)), tuple(text == evidence for text in texts))


def several(pool: Sequence[Example], random: Random) -> Example:
    """Two or three questions in one, with the evidence of each and a distractor."""
    parts = [_short_evidence(pool, random) for _ in range(random.choice((2, 3, 3)))]
    first, *rest = (example.query.rstrip("?. ") for example, _ in parts)
    joiner = random.choice((", and ", " and ", "? Also, ", "? ", ", "))
    query = joiner.join([first, *(question[:1].lower() + question[1:] for question in rest)]) + "?"
    texts = [*(evidence for _, evidence in parts), *_distractors(parts[0][0])[:1]]
    return Example(query, tuple(map(Passage, texts)), tuple(i < len(parts) for i in range(len(texts))))


def repeated(pool: Sequence[Example], random: Random) -> Example:
    """A question's evidence, alone or as a FAQ's entry, beside a page that only repeats the question."""
    example, evidence = _short_evidence(pool, random)
    others = [other.query for other in random.sample(pool, min(len(pool), 5))]
    texts = [random.choice((evidence, answered(example.query, evidence, random))), echo(example.query, others, random)]
    return Example(example.query, tuple(map(Passage, texts)), _first_is_relevant(texts))


def editions(pool: Sequence[Example], random: Random) -> Example:
    """A question about one year, date, version or model, with its evidence for that one and for another."""
    example, evidence = _short_evidence(pool, random)
    return labelled(example.query, evidence, random)


_ALL = (
    editions,
    small_talk,
    identifiers,
    records,
    off_topic,
    strays,
    terse,
    buried,
    diluted,
    rambling,
    chunks,
    any_size,
    reports,
    several,
    repeated,
)
GENERATORS: dict[str, Callable[[Sequence[Example], Random], Example]] = {make.__name__: make for make in _ALL}


def _distractors(example: Example) -> list[str]:
    return [passage.text for passage, relevant in zip(example.passages, example.relevant, strict=True) if not relevant]


def _first_is_relevant(texts: Sequence[str]) -> tuple[bool, ...]:
    return (True, *[False] * (len(texts) - 1))


def _random_character(slot: str, random: Random) -> str:
    return random.choice(string.ascii_uppercase if slot == "A" else string.digits)


def _passage(pool: Sequence[Example], random: Random) -> Passage:
    return random.choice(random.choice(pool).passages)


def _sentence(pool: Sequence[Example], random: Random) -> str:
    text = _passage(pool, random).text
    sentence = random.choice(split(text) or [None])
    return " ".join(text[sentence.start : sentence.end].split()[:40]) if sentence else ""


def _short_evidence(pool: Sequence[Example], random: Random) -> tuple[Example, str]:
    """Draw a few examples with one relevant document, and return the one where it is shortest, and its text."""
    singles = [(e, e.passages[e.relevant.index(True)].text) for e in pool if sum(e.relevant) == 1]
    return min(random.choices(singles, k=4), key=lambda pair: len(pair[1]))


def _bury(pool: Sequence[Example], random: Random, most_sentences: int) -> tuple[str, str, str, str]:
    """A query, its evidence, unrelated sentences with the evidence among them, and those sentences alone."""
    example, evidence = _short_evidence(pool, random)
    filler = [_sentence(pool, random) for _ in range(random.randint(4, most_sentences))]
    index = random.randint(0, len(filler))
    return example.query, evidence, " ".join([*filler[:index], evidence, *filler[index:]]), " ".join(filler)


def _record(rows: list[str], columns: list[str], random: Random) -> str:
    rows, columns = random.sample(rows, len(rows)), random.sample(columns, len(columns))
    data = {row: {column: random.randint(2, 10 ** random.randint(1, 4)) for column in columns} for row in rows}
    form = random.choice(("table", "table", "json", "code"))
    if form == "table":
        lines = [["", *columns], ["---"] * (len(columns) + 1), *([row, *map(str, data[row].values())] for row in rows)]
        return "\n".join(f"| {' | '.join(line)} |" for line in lines)
    if form == "json":
        return json.dumps(data)
    calls = [
        f"set_{column.replace(' ', '_')}(config, {row!r}, {value})"
        for row in rows
        for column, value in data[row].items()
    ]
    return "\n    ".join(["def configure(config):", *calls, "return config"])
