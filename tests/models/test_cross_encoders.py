"""Real rerankers as filters, beside sentence-transformers."""

import json

import pytest
import torch
from langchain_core.documents import Document
from llama_index.core.schema import NodeWithScore, TextNode
from sentence_transformers import CrossEncoder
from sentence_transformers.base.modules import Dense, Transformer
from sentence_transformers.sentence_transformer.modules import Pooling
from starlette.testclient import TestClient

from rag_filters import CrossAttentionFilter
from rag_filters.cli.main import main
from rag_filters.langchain import CrossAttentionDocumentCompressor
from rag_filters.llama_index import CrossAttentionPostprocessor
from rag_filters.serving.app import create_app
from rag_filters.serving.limits import Limits
from random_models import save_cross_encoder
from samples import CHINESE, GERMAN, HIT, MISS, PAIRS, UNRELATED, Q, filler

pytestmark = pytest.mark.filterwarnings("ignore:This model has no calibration")

BERT = "cross-encoder/ms-marco-MiniLM-L6-v2"
DEBERTA = "mixedbread-ai/mxbai-rerank-xsmall-v1"
XLM_R = "cross-encoder/mmarco-mMiniLMv2-L12-H384-v1"
PAGE = " ".join([*UNRELATED[1:5], HIT])
# Pruning keeps the neighbours of the best sentence, unless the document is an unlikely one.
PRUNED = f"{UNRELATED[4]} {HIT}"
EXAMPLES = [
    {"query": query, "docs": [{"text": hit, "relevant": True}, {"text": MISS, "relevant": False}]}
    for query, hit in PAIRS
]


def load(model, **options):
    return CrossAttentionFilter.from_pretrained(model, **{"device": "cpu", "dtype": "float32"} | options)


def their_logits(model, texts):
    return model.predict([(Q, text) for text in texts], activation_fn=torch.nn.Identity()).tolist()


@pytest.fixture(scope="module")
def bert():
    return load(BERT)


@pytest.fixture(scope="module")
def xlm_r():
    return load(XLM_R)


@pytest.mark.parametrize("name", [BERT, DEBERTA, XLM_R])
def test_a_reranker_gives_its_own_logits_filters_and_prunes(name, bert, xlm_r):
    reranker, texts = load(name), [MISS, HIT, PAGE]
    theirs = CrossEncoder(str(reranker._stored.base_folder), device="cpu", model_kwargs={"dtype": torch.float32})
    result = reranker.filter(Q, texts, prune=True, order="input")
    assert result.raw_scores == pytest.approx(their_logits(theirs, texts), abs=1e-3)
    assert [one.text for one in result.kept] in ([HIT, HIT], [HIT, PRUNED])
    assert reranker.filter(Q, UNRELATED[:2]).answerability < 0.1 < 0.5 < result.answerability


def test_an_answer_past_the_models_length_is_read(bert):
    assert len(bert.tokenizer.encode(filler(480))) > 512
    without, with_answer = bert.filter(Q, [filler(480), f"{filler(480)} {HIT}"]).raw_scores
    assert with_answer > without + 2


def test_int8_stays_close(bert):
    rough = load(BERT, dtype="int8").filter(Q, [HIT, MISS]).raw_scores
    assert rough == pytest.approx(bert.filter(Q, [HIT, MISS]).raw_scores, abs=0.5)


@pytest.mark.parametrize(
    ("query", "hit", "miss", "neighbours"),
    [
        ("Wann wird der Ofen gebrannt?", GERMAN, "Otter schlafen im flachen Wasser.", 1),
        ("窑什么时候烧？", CHINESE, "水獭在浅水里睡觉。", 1),
        ("ร้านเปิดกี่โมง", "ร้านเปิดเวลาเก้าโมงเช้าทุกวัน", "นากนอนในน้ำตื้น", 0),
        ("متى يفتح المتجر؟", "يفتح المتجر في الساعة التاسعة صباحا.", "تنام ثعالب الماء في المياه الضحلة.", 1),
        ("When does the shop open?", "दुकान रोज़ सुबह नौ बजे खुलती है।", "ऊदबिलाव उथले पानी में सोते हैं।", 1),
    ],
    ids=["de", "zh", "th", "ar", "en-hi"],
)
def test_a_multilingual_reranker_reads_any_script(xlm_r, query, hit, miss, neighbours):
    result = xlm_r.filter(query, [miss, f"{miss}\n\n{miss}\n\n{miss}\n\n{hit}"], on_unscored="raise", prune=True)
    assert [one.text for one in result.kept] == [f"{miss}\n\n" * neighbours + hit]


def test_letters_that_the_tokenizer_lacks_are_not_scored(bert):
    with pytest.warns(UserWarning, match="cannot read 1 of the documents.*tokenizer"):
        result = bert.filter(Q, [HIT, "ምድጃው በየሳምንቱ ማክሰኞ ይቃጠላል"])
    assert [one.reason for one in result.kept] == ["relevant", "unreadable"]


def test_calibrating_gives_a_floor_that_survives_saving(bert, tmp_path):
    bert.calibrate(EXAMPLES, recall=0.8).save_pretrained(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["rag_filters.json"]
    opened = load(tmp_path, local_files_only=True)
    assert [one.reason for one in opened.filter(Q, UNRELATED[:2]).dropped] == ["no_answer"] * 2
    assert [one.reason for one in opened.filter(Q, [HIT, MISS]).passages] == ["relevant", "irrelevant"]


def test_a_budget_and_copies(bert):
    result = bert.filter(Q, [HIT, HIT.lower(), PAGE], max_tokens=15, dedupe=True)
    assert [one.reason for one in result.passages] == ["relevant", "duplicate", "budget"]


def test_both_adapters_and_the_server_run_a_reranker(bert):
    options, texts = {"model": BERT, "device": "cpu", "dtype": "float32", "prune": True}, [MISS, PAGE]
    documents = CrossAttentionDocumentCompressor(**options).compress_documents(list(map(Document, texts)), Q)
    nodes = [NodeWithScore(node=TextNode(text=text)) for text in texts]
    nodes = CrossAttentionPostprocessor(**options).postprocess_nodes(nodes, query_str=Q)
    with TestClient(create_app(bert, Limits()), base_url="http://127.0.0.1") as client:
        served = client.post("/filter", json={"query": Q, "documents": texts, "prune": True}).json()
        ranked = client.post("/v2/rerank", json={"query": Q, "documents": texts}).json()
        assert client.post("/filter", json={"query": None, "documents": texts}).status_code == 400
    assert [one.page_content for one in documents] == [one.text for one in nodes] == [PRUNED]
    assert [PAGE[slice(*span)] for one in served["kept"] for span in one["spans"]] == [PRUNED]
    assert [one["index"] for one in ranked["results"]] == [1, 0]


def test_a_downloaded_reranker_is_evaluated_from_its_folder(tmp_path, capsys):
    (tmp_path / "set.jsonl").write_text("\n".join(map(json.dumps, EXAMPLES)))
    assert main(["download", "--model", BERT, "--to", str(tmp_path / "model")]) == 0
    capsys.readouterr()
    source = ["--model", str(tmp_path / "model"), "--local-files-only", "--cache-dir", str(tmp_path / "empty")]
    assert main(["evaluate", str(tmp_path / "set.jsonl"), "--json", *source]) == 0
    figures = json.loads(capsys.readouterr().out)["mean"]["scorers"]["filter"]
    assert (figures["recall"], figures["irrelevant_dropped"]) == (1, 1)


def test_modules_and_prompts_that_sentence_transformers_saved_are_kept(tmp_path):
    head = Dense(32, 1, activation_function=torch.nn.Identity(), module_output_name="scores")
    modules = [Transformer(str(save_cross_encoder(tmp_path / "base"))), Pooling(32), head]
    theirs = CrossEncoder(modules=modules, device="cpu", prompts={"ask": "Find: "}, default_prompt_name="ask")
    theirs.save_pretrained(str(tmp_path / "theirs"), create_model_card=False)
    load(tmp_path / "theirs").save_pretrained(tmp_path / "ours")
    opened, texts = load(tmp_path / "ours"), [HIT, MISS, "x" * (87 - len(Q))]
    assert opened.filter(Q, texts).raw_scores == pytest.approx(their_logits(theirs, texts), abs=1e-4)
    assert opened._runtime.scorer("query")._model.frame_tokens() == 3 + len("Find: ")
