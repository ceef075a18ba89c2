"""Programs and pickles that were made with a release keep working. Saved folders are in test_models.py."""

import importlib.util
import json
import pickle
from dataclasses import asdict

import pytest
from langchain_core.documents import Document
from llama_index.core.schema import NodeWithScore, TextNode

from released import FOLDER, TEXTS, surface
from samples import HIT, MISS, Q

RELEASED = json.loads((FOLDER / "surface.json").read_text())


def unpickled(name):
    return pickle.loads((FOLDER / f"{name}.pickle").read_bytes())


@pytest.fixture(scope="module")
def current():
    return surface()


# The changelog gives the upgrade steps.
REMOVED = {f"rag-filters-train {name}" for name in ("step", "distil", "evidence")}
del RELEASED["rag-filters-train adapt"]["--states"]


@pytest.mark.parametrize("name", sorted(RELEASED.keys() - REMOVED))
def test_arguments_fields_and_flags_stay(current, name):
    expected = dict(RELEASED[name])
    # Defaults have changed: the mode is "auto", and the server accepts larger requests.
    for key in {"mode", "--mode"} & expected.keys():
        expected[key] = json.loads(json.dumps(expected[key]).replace("'abstractive'", "'auto'"))
    # An LLM's unsupported sentences are marked.
    for key in {"unsupported", "--unsupported"} & expected.keys():
        expected[key] = json.loads(json.dumps(expected[key]).replace("'drop'", "'mark'"))
    if "section_keys" in expected:
        expected["section_keys"] = expected["section_keys"].replace("]", ", 'Header 4', 'Header 5', 'Header 6']")
    if name == "rag-filters serve":
        expected["--max-tokens"] = ["2000000", None]
    assert {key: current[name].get(key) for key in expected} == expected


@pytest.mark.parametrize(
    "path",
    "serving.ray langchain.compressor langchain.chain llama_index.postprocessor llama_index.synthesizer".split(),
)
def test_import_paths_stay(path):
    assert importlib.util.find_spec(f"rag_filters.{path}")


def test_routes_stay(tiny):
    from rag_filters.serving.app import create_app
    from rag_filters.serving.limits import Limits

    paths = {route.path for route in create_app(tiny, Limits()).routes}
    assert paths >= {"/filter", "/summarize", "/v1/rerank", "/v2/rerank", "/health"}


def test_results_pickle_compare_hash_and_turn_into_json(small):
    result = small.filter(Q, TEXTS, prune=True)
    copy = pickle.loads(pickle.dumps(result))
    assert (copy, copy.kept, hash(copy)) == (result, result.kept, hash(result))
    assert json.loads(json.dumps(asdict(result)))["passages"][1]["score"] == result.scores[1]
    assert json.loads(json.dumps(asdict(result.kept[0])))["index"] == 1


def test_pickled_components_still_run():
    documents, nodes = [Document(MISS), Document(HIT)], [NodeWithScore(node=TextNode(text=t)) for t in (MISS, HIT)]
    assert [one.page_content for one in unpickled("compressor").compress_documents(documents, Q)] == [HIT]
    assert [one.text for one in unpickled("postprocessor").postprocess_nodes(nodes, query_str=Q)] == [HIT]
    assert unpickled("chain").invoke({"input": Q, "context": documents})["answer"] == HIT
