from rag_filters import CrossAttentionFilter
from samples import MISS, PAIRS, Q

EXAMPLES = [
    {"query": query, "docs": [{"text": f"{hit} See page {page}.", "relevant": True}, {"text": MISS, "relevant": False}]}
    for query, hit in PAIRS
    for page in range(4)
]


def test_calibrating_makes_a_new_filter_that_survives_saving(small, tmp_path):
    default = small.filter(Q, []).threshold
    small.calibrate(EXAMPLES, recall=0.8).save_pretrained(tmp_path)
    opened = CrossAttentionFilter.from_pretrained(tmp_path, device="cpu", dtype="float32")
    # Each relevant document is its list's best, and under `small`'s list-relative rule those all tie.
    for relative, kept in ((True, 20), (False, 17)):
        results = [opened.filter(e["query"], [d["text"] for d in e["docs"]], relative=relative) for e in EXAMPLES]
        assert sum(len(result.kept) for result in results) == kept
    assert opened.filter(Q, []).threshold > default
    assert small.filter(Q, []).threshold == default
