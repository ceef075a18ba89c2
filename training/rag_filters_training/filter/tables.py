"""Lists of reports with figures in them. The question may need arithmetic, so no document holds its answer."""

from collections.abc import Sequence
from random import Random

from rag_filters.data.examples import Example
from rag_filters.passages import Passage
from rag_filters_training.filter.marked import Marked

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


def reports(pool: Sequence[Example], random: Random) -> Example:
    """The table or sentence with the figures asked for, beside a table of other rows and a sentence with none."""
    rows = random.choice(_SUBJECTS).split("|")
    random.shuffle(rows)
    late = random.randint(2003, 2026)
    words = {"row": rows[0], "other": rows[1], "late": late, "early": late - 1}
    figures = {name: _figure(random) for name in ("first", "second", "third")}
    years = [late - back for back in range(random.randint(2, 3))]
    holder = _table(rows[: random.randint(2, 5)], years, random)
    if random.random() < 0.25:
        holder = random.choice(_WITH_FIGURES).format(**words, **figures)
    query, near = random.choice(_QUESTIONS).format(**words), random.choice(_WITHOUT_FIGURES).format(**words)
    if random.random() < 0.2:
        query, near = f"Why did {rows[0]} rise in {late}?", holder
        holder = f"The rise in {rows[0]} in {late} came mostly from {random.choice(_CAUSES)}."
    texts = (holder, near, _table(rows[5:], years, random))
    named = [f"| {row} |" for row in rows if row.lower() in query.lower()]
    return Marked.by_phrases(Example(query, tuple(map(Passage, texts)), (True, False, False)), named)


def _figure(random: Random) -> str:
    return f"{random.uniform(1, 10 ** random.randint(2, 5)):,.{random.choice((0, 0, 1))}f}"


def _table(rows: Sequence[str], years: Sequence[int], random: Random) -> str:
    body = ([row.capitalize(), *(_figure(random) for _ in years)] for row in random.sample(rows, len(rows)))
    lines = [["", *map(str, years)], ["---"] * (len(years) + 1), *body]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)
