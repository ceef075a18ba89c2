"""Installing outside the checkout, into an environment that holds only what was declared.

Every environment borrows this one's torch, since another release is gigabytes. So torch's own floor is not tested.
"""

import importlib.metadata
import json
import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from samples import HIT, MISS, Q

ROOT = Path(__file__).parents[2]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]

START = f"""
import sys
from rag_filters import CrossAttentionFilter
Q, HIT, MISS, ROOT = {Q!r}, {HIT!r}, {MISS!r}, {str(ROOT)!r}
"""
# What each extra is for. "" is the package alone.
USES = {
    "": """
from rag_filters import HQFSSummarizer
small = CrossAttentionFilter.from_pretrained("small")
assert [one.text for one in small.filter(Q, [MISS, HIT], prune=True).kept] == [HIT]
assert len(small.filter(None, [MISS, HIT]).scores) == 2
small.save_pretrained("saved")
reranker = CrossAttentionFilter.from_pretrained("cross-encoder/ms-marco-MiniLM-L6-v2")
assert [one.text for one in reranker.filter(Q, [MISS, HIT]).kept] == [HIT]
assert "Tuesday" in HQFSSummarizer.from_pretrained().summarize([MISS, HIT], Q, mode="abstractive").text
assert HQFSSummarizer.from_pretrained().check(HIT, [HIT]).supported
""",
    "langchain": """
from langchain_core.documents import Document
from rag_filters.langchain import CrossAttentionDocumentCompressor
state = CrossAttentionDocumentCompressor(model="small").invoke({"input": Q, "context": [Document(MISS), Document(HIT)]})
assert [one.page_content for one in state["context"]] == [HIT]
""",
    "labelled": """
import bs4, gzip, json, pathlib, pypdf
from rag_filters_training.labelled.chunks import PIPELINES, office_chunks
(path := pathlib.Path("a.gz")).write_bytes(gzip.compress(json.dumps({"path": "a.md", "text": HIT}).encode()))
assert {chunk.text for pipeline in PIPELINES for chunk in office_chunks(path, pipeline)} == {HIT}
""",
    "llama-index": """
from llama_index.core.schema import NodeWithScore, TextNode
from rag_filters.llama_index import CrossAttentionPostprocessor
nodes = [NodeWithScore(node=TextNode(text=text)) for text in (MISS, HIT)]
assert [one.text for one in CrossAttentionPostprocessor(model="small").postprocess_nodes(nodes, query_str=Q)] == [HIT]
""",
    "serve": """
import asyncio, httpx, uvicorn
from rag_filters.serving.app import create_app
from rag_filters.serving.limits import Limits
transport = httpx.ASGITransport(create_app(CrossAttentionFilter.from_pretrained("small"), Limits()))
client = httpx.AsyncClient(transport=transport, base_url="http://127.0.0.1")
reply = asyncio.run(client.post("/v2/rerank", json={"query": Q, "documents": [MISS, HIT]}))
assert reply.json()["results"][0]["index"] == 1
""",
    "plot": """
import json, pathlib
from rag_filters.cli.main import main
docs = [{"text": HIT, "relevant": True}, {"text": MISS, "relevant": False}]
pathlib.Path("set.jsonl").write_text(json.dumps({"query": Q, "docs": docs}))
assert main(["evaluate", "set.jsonl", "--model", "small", "--plot", "plot.png"]) == 0
assert pathlib.Path("plot.png").stat().st_size
""",
    "peft": """
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForSequenceClassification
model = AutoModelForSequenceClassification.from_pretrained("cross-encoder/ms-marco-MiniLM-L6-v2")
get_peft_model(model, LoraConfig(task_type="SEQ_CLS")).save_pretrained("adapter")
assert [one.text for one in CrossAttentionFilter.from_pretrained("adapter").filter(Q, [MISS, HIT]).kept] == [HIT]
""",
    "sentence-transformers": """
from sentence_transformers import CrossEncoder
CrossEncoder("cross-encoder/ms-marco-MiniLM-L6-v2").save_pretrained("theirs", create_model_card=False)
assert [one.text for one in CrossAttentionFilter.from_pretrained("theirs").filter(Q, [MISS, HIT]).kept] == [HIT]
""",
    "train": """
import importlib, pkgutil, rag_filters_training
for module in pkgutil.walk_packages(rag_filters_training.__path__, "rag_filters_training."):
    importlib.import_module(module.name)
import accelerate, matplotlib.figure, nltk, peft, rouge_score.rouge_scorer, scipy.stats, spacy
assert len(spacy.blank("en")(HIT)) == 7
""",
    "ray": "from rag_filters.serving.ray import build",
    "benchmark": """
import importlib, pathlib
for folder in (pathlib.Path(ROOT, "benchmarks"), pathlib.Path(ROOT, "benchmarks", "manuals")):
    sys.path.insert(0, str(folder))
    for script in folder.glob("*.py"):
        importlib.import_module(script.stem)
import langchain_community, langchain_text_splitters, llama_index.core, onnx, onnxruntime
""",
}


def run(*command, cwd=None, **options):
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return subprocess.run(
        list(map(str, command)), check=True, stdout=subprocess.PIPE, text=True, cwd=cwd, env=variables, **options
    ).stdout


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The wheel, made from the source distribution."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--installer=uv", "--outdir", folder, ROOT)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="module")
def install(tmp_path_factory):
    """Make one environment hold exactly these requirements, and return its programs. Reusing it keeps its bytecode."""
    folder, torch = tmp_path_factory.mktemp("env"), importlib.metadata.distribution("torch")
    run(sys.executable, "-m", "venv", "--without-pip", folder)
    (packages,) = folder.glob("lib/*/site-packages")
    for name in {path.parts[0] for path in torch.files} - {"..", "__pycache__"}:
        if name.endswith(".dist-info"):
            # With no files on record, an installer cannot remove the borrowed ones.
            (shutil.copytree(torch.locate_file(name), packages / name) / "RECORD").write_text("")
        else:
            (packages / name).symlink_to(torch.locate_file(name))

    def exactly(*arguments):
        uv = [sys.executable, "-m", "uv", "pip", "install", "--quiet", "--python", folder / "bin" / "python"]
        run(*uv, "--exact", f"torch=={torch.version}", *arguments)
        return folder / "bin"

    return exactly


@pytest.fixture
def fresh(install):
    """An installer keeps the releases that it finds, so all but torch's own dependencies go first."""
    install()
    return install


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_with_its_weights(source, built, fresh, tmp_path):
    programs = fresh(built if source == "wheel" else f"git+{ROOT.as_uri()}")
    (installed,) = programs.parent.glob("lib/*/site-packages")
    assert str(installed) in run(programs / "python", "-c", "import rag_filters; print(rag_filters)", cwd=tmp_path)
    assert (installed / "rag_filters" / "py.typed").exists()
    assert (installed / "rag_filters_training" / "recipes" / "mixtures" / "english.toml").exists()
    assert "build" in run(programs / "rag-filters-train", "--help", cwd=tmp_path)
    output = run(programs / "rag-filters", "filter", Q, "--json", input=HIT, cwd=tmp_path)
    assert [document["text"] for document in json.loads(output)["kept"]] == [HIT]
    run(programs / "python", "-c", START + USES[""], cwd=tmp_path)


def test_every_extra_has_a_use():
    assert {*USES, "all", "dev"} == {*PROJECT["optional-dependencies"], ""}


@pytest.mark.slow
@pytest.mark.parametrize("extra", list(filter(None, USES)))
def test_each_extra_works_alone(extra, built, install, tmp_path):
    run(install(f"{built}[{extra}]") / "python", "-c", START + USES[extra], cwd=tmp_path)


@pytest.mark.slow
def test_the_declared_floors_work(built, install, tmp_path):
    # Ray asks for newer releases of what the others share.
    extras = [extra for extra in USES if extra not in ("", "benchmark", "labelled", "ray")]
    declared = [*PROJECT["dependencies"], *(one for extra in extras for one in PROJECT["optional-dependencies"][extra])]
    floors = [one.replace(">=", "==") for one in declared if not one.startswith(("torch>", "rag-filters"))]
    programs = install(built, *floors)
    run(programs / "python", "-c", START + "".join(f"{USES[extra]}\n" for extra in ("", *extras)), cwd=tmp_path)


@pytest.mark.slow
def test_the_timing_script_needs_no_network_and_no_language_identifier():
    script = ROOT / "benchmarks" / "offline_latency.py"
    code = f"import runpy, sys; sys.modules['py3langid'] = None; runpy.run_path({str(script)!r}, run_name='__main__')"
    command = [sys.executable, "-c", code, "--shape=small", "--runs=1"]
    assert subprocess.check_output(command, env=os.environ | {"HF_HUB_OFFLINE": "1"}, text=True).count("median") == 3
