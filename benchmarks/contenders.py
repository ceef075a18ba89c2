"""What the latency benchmark times. Each contender imports its own libraries, so that its cold start is its own."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

CROSS_ENCODER = "cross-encoder/ms-marco-MiniLM-L6-v2"
ONNX_FILE = Path(tempfile.gettempdir(), "rag-filters-cross-encoder.onnx")
PEER = "cross-encoder, torch"
PAPER = "the paper's method, `generate`"

# From a query and its documents to their scores.
Score = Callable[[str, list[str]], list[float]]


def ours(model: str, dtype: str | None = None) -> Score:
    """With the defaults."""
    from rag_filters import CrossAttentionFilter

    loaded = CrossAttentionFilter.from_pretrained(model, dtype=dtype)
    return lambda query, texts: loaded.filter(query, texts).scores


def transformers_encoder() -> Score:
    """`base`'s windows through transformers' own encoder, in the fastest float format, with no head."""
    import torch
    from transformers import T5EncoderModel

    from rag_filters import CrossAttentionFilter
    from rag_filters.models.devices import choose_device, fastest_float

    scorer: Any = CrossAttentionFilter.from_pretrained("base")._runtime.scorer("query")
    device = choose_device(None)
    model = T5EncoderModel.from_pretrained("google/flan-t5-base", dtype=fastest_float(device)).to(device)

    @torch.inference_mode()
    def score(query: str, texts: list[str]) -> list[float]:
        windows = (window for text in texts for window in scorer._cutter.cut(scorer.tokenizer.encode(query), "", text))
        ids = torch.nn.utils.rnn.pad_sequence([torch.tensor(window.ids) for window in windows], True).to(device)
        return model(ids, ids > 0).last_hidden_state[:, 0, 0].tolist()

    return score


def on_torch() -> Score:
    """With sentence-transformers' defaults."""
    from sentence_transformers import CrossEncoder

    model = CrossEncoder(CROSS_ENCODER)
    return lambda query, texts: model.predict([(query, text) for text in texts]).tolist()


def export_onnx() -> None:
    """Write the cross-encoder in float32."""
    import torch
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    names = ["input_ids", "attention_mask", "token_type_ids"]
    given = AutoTokenizer.from_pretrained(CROSS_ENCODER)(["a", "b"], ["c d e", "f"], padding=True, return_tensors="pt")
    model = AutoModelForSequenceClassification.from_pretrained(CROSS_ENCODER, attn_implementation="eager").eval()
    axes = {name: {0: "batch", 1: "tokens"} for name in names}
    torch.onnx.export(
        model, tuple(map(given.get, names)), ONNX_FILE, input_names=names, dynamic_axes=axes, dynamo=False
    )


def on_onnxruntime() -> Score:
    """With no torch, in batches of 32 as sentence-transformers makes them."""
    import onnxruntime
    from tokenizers import Tokenizer

    tokenizer, session = Tokenizer.from_pretrained(CROSS_ENCODER), onnxruntime.InferenceSession(ONNX_FILE)
    tokenizer.enable_truncation(512)
    tokenizer.enable_padding()
    parts = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}

    def batch(query: str, texts: list[str]) -> list[float]:
        rows = tokenizer.encode_batch([(query, text) for text in texts])
        inputs = {name: [getattr(row, part) for row in rows] for name, part in parts.items()}
        return session.run(None, inputs)[0][:, 0].tolist()

    return lambda query, texts: [s for at in range(0, len(texts), 32) for s in batch(query, texts[at : at + 32])]


def papers_method() -> Score:
    """On `base`'s model in the fastest float format: one joined input, a greedy summary, and its attention."""
    import torch
    from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

    from rag_filters.models.devices import choose_device, fastest_float

    name, device = "google/flan-t5-base", choose_device(None)
    options = {"attn_implementation": "eager", "dtype": fastest_float(device)}
    model, tokenizer = (
        AutoModelForSeq2SeqLM.from_pretrained(name, **options).to(device),
        AutoTokenizer.from_pretrained(name),
    )

    @torch.inference_mode()
    def score(_query: str, texts: list[str]) -> list[float]:
        parts = tokenizer(["summarize:", *texts], add_special_tokens=False).input_ids
        ids = torch.tensor([[token for part in parts for token in part]], device=device)
        wanted = {"max_new_tokens": 64, "output_attentions": True, "return_dict_in_generate": True}
        written = model.generate(encoder_outputs=model.get_encoder()(ids), **wanted)
        attention = torch.stack([step[-1][0, :, -1].mean(dim=0) for step in written.cross_attentions])
        return [part.mean().item() for part in (attention**0.6).split(list(map(len, parts)), dim=1)[1:]]

    return score


CONTENDERS: dict[str, Callable[[], Score]] = {
    "`small`": partial(ours, "small"),
    "`base`": partial(ours, "base"),
    PEER: on_torch,
    "cross-encoder, onnxruntime": on_onnxruntime,
    "`multilingual`": partial(ours, "multilingual"),
    "`base`'s encoder as `T5EncoderModel`": transformers_encoder,
    "`base`, bfloat16": partial(ours, "base", "bfloat16"),
    "`base`, float32": partial(ours, "base", "float32"),
    "`large`": partial(ours, "large"),
    PAPER: papers_method,
}
