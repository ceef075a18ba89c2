"""What only summarizer folders of format 1 need. They hold no filter, checker, intents or quoting cut-offs."""

from collections.abc import Sequence
from typing import Any

from rag_filters.checking.figures import Literals
from rag_filters.checking.results import choose_citations
from rag_filters.models.hub import SETTINGS_FILE, SHIPPED, SUMMARIZER_FILE, read_json
from rag_filters.summarizing.hqfs.sentences import Sentence
from rag_filters.summarizing.results import SummarySentence
from rag_filters.text.words import stems

_RETIRED = ("fact_prompt", "fact_tokens", "doubt_weight", "least_confidence", "least_belief")
_LEAST_SHARED = 0.7


def upgraded(table: dict[str, Any]) -> dict[str, Any]:
    """The settings as format 2 has them, with the installed package's parts.

    It used the `base` filter only if its generator rested on the same model, so as to need no other download.
    """
    shipped, base = read_json(SHIPPED / "hqfs" / SUMMARIZER_FILE), read_json(SHIPPED / "base" / SETTINGS_FILE)
    parts = {name: SHIPPED / "hqfs" / shipped[name] for name in ("filter", "checker", "intents")}
    own = table["generator"] or {}
    filters = own.get("adapter") and (own["model"], own["revision"]) == (base["base_model"], base["base_revision"])
    return (
        table
        | parts
        | {
            "filter": parts["filter"] if filters else None,
            "quoting": shipped["quoting"],
            "multilingual": "multilingual" if table.get("multilingual") else None,
            "generator_settings": {
                key: value for key, value in table["generator_settings"].items() if key not in _RETIRED
            },
        }
    )


def check_by_words(sources: Sequence[Sentence], text: str) -> SummarySentence:
    """The verdict on a generator's sentence where the checker's base model cannot be had."""
    claim = set(stems(text))
    shared = {at: claim.intersection(stems(one.labelled)) for at, one in enumerate(sources)}
    chosen = [at for at in choose_citations(claim, shared, {}) if shared[at]]
    known = Literals(sources[at].labelled for at in chosen)
    exact = not (any(known.changed_code(text)) or known.has_new_figure(text))
    score = exact * len(set().union(*(shared[at] for at in chosen))) / max(len(claim), 1)
    return SummarySentence(text, score >= _LEAST_SHARED, tuple(sources[at].citation for at in chosen), score=score)
