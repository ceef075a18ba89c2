"""Texts that many tests share."""

import json
import random
from pathlib import Path

Q = "When is the kiln fired?"
HIT = "The kiln is fired every Tuesday."
MISS = "Otters sleep in shallow water."

HANDBOOK_FILE = Path(__file__).parent.parent / "examples" / "handbook.md"
HANDBOOK = HANDBOOK_FILE.read_text()
BUDGET = "What did the committee decide about the budget?"

# (query, a text that answers it), each on a subject of its own.
PAIRS = [
    (Q, HIT),
    ("How much does the ferry cost?", "A ferry ticket costs twelve euros."),
    ("Who approves travel expenses?", "Travel expenses are approved by the head of finance."),
    ("How do I reset my password?", "To reset your password, open Settings and choose Security."),
    ("Where are the spare keys kept?", "The spare keys are kept in the drawer at reception."),
]

UNRELATED = [
    MISS,
    "Basalt forms when lava cools quickly.",
    "The violin has four strings tuned in fifths.",
    "Lentils need no soaking before they are cooked.",
    "Saturn's rings are made mostly of ice.",
    "A marathon is a little over forty-two kilometres long.",
    "Bees tell each other about flowers by dancing.",
    "The river floods the lower meadows in most springs.",
    "Chess players record their moves in algebraic notation.",
    "Wool keeps its warmth even when it is wet.",
    "The lighthouse was painted red and white.",
    "Glaciers carve valleys with steep sides and flat floors.",
]

CHINESE = "窑每周二烧一次，作品需要在周一晚上之前放到架子上。"
GERMAN = "Der Ofen wird jeden Dienstag gebrannt, und die Stücke müssen vorher trocken sein."


def filler(words, seed=0):
    """Unrelated sentences, about so many words of them."""
    return " ".join(random.Random(seed).choices(UNRELATED, k=words // 8))


def write_corpus(path):
    """A summarization corpus with one row for each unrelated sentence."""
    rows = [{"documents": [f"{text} Yes, {text.lower()}"], "summary": " ".join(text.split()[:3])} for text in UNRELATED]
    path.write_text("\n".join(map(json.dumps, rows)))
    return path
