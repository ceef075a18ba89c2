"""Time the query-focused scorer beside the plain Hugging Face encoder and a MiniLM-shaped cross-encoder.

The models have the real shapes and random weights, so this needs no network:

    PYTHONPATH=src python benchmarks/offline_latency.py [--shape small] [--device cuda] [--dtype float32]

The filter's time includes tokenizing and the head. The peers get ready token ids.
"""

import argparse
import statistics
import time
from collections.abc import Callable
from random import Random

import tokenizers
import torch
from transformers import BertConfig, BertForSequenceClassification, T5Config, T5EncoderModel

from rag_filters.filtering.head import AttentionHead
from rag_filters.filtering.query_scorer import QueryScorer
from rag_filters.filtering.scoring import Document, FocusedSettings, ScoringRequest, Windowing
from rag_filters.models.cuda_graphs import GraphedEncoder
from rag_filters.models.devices import choose_device, choose_dtype
from rag_filters.models.encoder import encoder_class
from rag_filters.models.int8 import float_format
from rag_filters.models.tokenizer import Tokenizer

SHAPES = {
    "small": {"d_model": 512, "d_ff": 1024, "num_layers": 8, "num_heads": 6},
    "base": {"d_model": 768, "d_ff": 2048, "num_layers": 12, "num_heads": 12},
}
MINILM = {"hidden_size": 384, "intermediate_size": 1536, "num_hidden_layers": 6, "num_labels": 1}
WORDS = [f"w{number}" for number in range(1000)]
QUERY_TOKENS = 10
PROMPT_TOKENS = 20  # What the prompt takes in Flan-T5's vocabulary.


def contenders(
    arguments: argparse.Namespace, device: torch.device, dtype: torch.dtype
) -> dict[str, Callable[[], object]]:
    """Build each model and the call that is timed. Every call ends with its result on the host."""
    config = T5Config(**SHAPES[arguments.shape], feed_forward_proj="gated-gelu")
    plain = T5EncoderModel(config).to(device, float_format(dtype)).eval()
    cross_encoder = BertForSequenceClassification(BertConfig(**MINILM)).to(device).eval()

    ids = {word: at for at, word in enumerate(["<unk>", *WORDS])}
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel(ids, unk_token="<unk>"))
    backend.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    depth = config.num_layers
    settings = FocusedSettings([depth], Windowing("w0 " * PROMPT_TOKENS + "{query} {text}"))
    head = AttentionHead.initial(torch.zeros(1, config.d_model), torch.ones(1, config.d_model), probes=16)
    encoder = encoder_class("t5", config.to_dict(), dtype)(config.to_dict(), plain.state_dict(), device, dtype)
    scorer = QueryScorer(encoder, head.to(device), Tokenizer(backend), settings)

    graphed = QueryScorer(GraphedEncoder(encoder), head, scorer.tokenizer, settings)

    random = Random(0)
    documents = [Document("", " ".join(random.choices(WORDS, k=arguments.tokens))) for _ in range(arguments.documents)]
    request = ScoringRequest(" ".join(random.choices(WORDS, k=QUERY_TOKENS)), documents)
    ids = torch.randint(1000, (arguments.documents, PROMPT_TOKENS + QUERY_TOKENS + arguments.tokens))
    return {
        "rag-filters": lambda: scorer.read([request]),
        **({"with CUDA graphs": lambda: graphed.read([request])} if device.type == "cuda" else {}),
        "plain T5 encoder": lambda: plain(ids.to(device)).last_hidden_state[:, 0, 0].tolist(),
        "cross-encoder (fp32)": lambda: cross_encoder(ids[:, PROMPT_TOKENS:][:, :512].to(device)).logits.tolist(),
    }


@torch.inference_mode()
def main() -> None:
    """Run the contenders in turn, so that a busy moment slows them all."""
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--shape", choices=SHAPES, default="base")
    parser.add_argument("--device")
    parser.add_argument("--dtype")
    parser.add_argument("--documents", type=int, default=10)
    parser.add_argument("--tokens", type=int, default=160)
    parser.add_argument("--runs", type=int, default=7)
    arguments = parser.parse_args()
    device = choose_device(arguments.device)
    dtype = choose_dtype(arguments.dtype, device, "t5", under_head=True)
    calls = contenders(arguments, device, dtype)
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(1 + arguments.runs):
        for name, call in calls.items():
            start = time.perf_counter()
            call()
            times[name].append(1000 * (time.perf_counter() - start))
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else f"{torch.get_num_threads()} threads"
    print(f"{arguments.shape}, {arguments.documents} x {arguments.tokens} tokens, {device} ({hardware}), {dtype}")
    for name, (_warm_up, *runs) in times.items():
        print(f"{name:22} median {statistics.median(runs):8.1f} ms   slowest {max(runs):8.1f} ms")


if __name__ == "__main__":
    main()
