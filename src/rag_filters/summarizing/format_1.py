"""What only summarizer folders of format 1 need. They hold no filter, checker, intents or quoting cut-offs."""

from collections.abc import Sequence
from typing import Any

from rag_filters.checking.figures import Literals
from rag_filters.checking.results import choose_citations
from rag_filters.models.hub import SETTINGS_FILE, SHIPPED, SUMMARIZER_FILE, read_json
from rag_filters.summarizing.hqfs.sentences import Sentence
from rag_filters.summarizing.results import SummarySentence
from rag_filters.text.words import stems

_RETIRED_SETTINGS = ("fact_prompt", "fact_tokens", "doubt_weight", "least_confidence", "least_belief")
_MIN_WORD_OVERLAP = 0.7


def upgraded(table: dict[str, Any]) -> dict[str, Any]:
    """Convert settings to format 2, taking the missing parts from the installed package.

    Format 1 gets the `base` filter only if its generator has the same base model, so that no other download is needed.
    """
    shipped, base = read_json(SHIPPED / "hqfs" / SUMMARIZER_FILE), read_json(SHIPPED / "base" / SETTINGS_FILE)
    parts = {name: SHIPPED / "hqfs" / shipped[name] for name in ("filter", "checker", "intents")}
    entry = table["generator"] or {}
    shared = entry.get("adapter") and (entry["model"], entry["revision"]) == (base["base_model"], base["base_revision"])
    return (
        table
        | parts
        | {
            "filter": parts["filter"] if shared else None,
            "quoting": shipped["quoting"],
            "multilingual": "multilingual" if table.get("multilingual") else None,
            "generator_settings": {
                key: value for key, value in table["generator_settings"].items() if key not in _RETIRED_SETTINGS
            },
        }
    )


def check_by_words(sources: Sequence[Sentence], text: str) -> SummarySentence:
    """Check a generator's sentence by word overlap, for when the checker's base model is not available."""
    claim = set(stems(text))
    shared = {i: claim.intersection(stems(source.labelled)) for i, source in enumerate(sources)}
    cited = [i for i in choose_citations(claim, shared, {}) if shared[i]]
    literals = Literals(sources[i].labelled for i in cited)
    exact = not (any(literals.changed_code(text)) or literals.has_new_figure(text))
    score = exact * len(set().union(*(shared[i] for i in cited))) / max(len(claim), 1)
    return SummarySentence(text, score >= _MIN_WORD_OVERLAP, tuple(sources[i].citation for i in cited), score=score)
