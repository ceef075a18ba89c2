"""Randomly initialised models and filters, built with torch and transformers alone and no network."""

import string
from dataclasses import replace

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import (
    AutoModelForSeq2SeqLM,
    AutoModelForSequenceClassification,
    BartConfig,
    ModernBertConfig,
    PreTrainedTokenizerFast,
    T5Config,
)

from rag_filters.filtering.head import AttentionHead
from rag_filters.filtering.scoring import FocusedSettings
from rag_filters.filtering.stored import StoredFilter

_T5 = {"decoder_start_token_id": 0, "num_decoder_layers": 2}
_BART = {"encoder_layers": 3, "decoder_layers": 2, "encoder_attention_heads": 4, "decoder_attention_heads": 4}
_BART_TOKENS = {"pad_token_id": 0, "eos_token_id": 1, "bos_token_id": 3, "decoder_start_token_id": 1}
_TINY = {"vocab_size": 99, "d_model": 32}
CONFIGS = {
    "t5": lambda: T5Config(d_kv=8, d_ff=48, num_layers=3, num_heads=4, **_TINY, **_T5),
    "flan": lambda: T5Config(
        d_kv=6, d_ff=48, num_layers=3, num_heads=4, feed_forward_proj="gated-gelu", **_TINY, **_T5
    ),
    "bart": lambda: BartConfig(encoder_ffn_dim=48, decoder_ffn_dim=48, init_std=0.2, **_TINY, **_BART, **_BART_TOKENS),
    "base-shape": lambda: T5Config(
        d_model=768, d_ff=2048, num_layers=12, num_heads=12, feed_forward_proj="gated-gelu", **_T5
    ),
}


def character_tokenizer():
    """One token for each printable ASCII character."""
    controls = ["<pad>", "</s>", "<unk>", "<s>"]
    pieces = [*controls, "▁", *string.ascii_letters, *string.digits, *string.punctuation]
    tokenizer = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], unk_id=2))
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()])
    tokenizer.decoder = decoders.Metaspace()
    tokenizer.post_processor = processors.TemplateProcessing(single="$A </s>", special_tokens=[("</s>", 1)])
    tokenizer.add_special_tokens(controls)
    return tokenizer


def save_base(kind, folder):
    """Write a stock Hugging Face folder."""
    torch.manual_seed(0)
    AutoModelForSeq2SeqLM.from_config(CONFIGS[kind]()).save_pretrained(folder)
    character_tokenizer().save(str(folder / "tokenizer.json"))
    return folder


def save_filter(kind, folder):
    """Write a query-focused filter with an untrained head."""
    config = CONFIGS[kind]()
    depth = config.num_hidden_layers
    stored = StoredFilter(save_base(kind, folder).resolve())
    settings = FocusedSettings(layers=[depth])
    head = AttentionHead.initial(torch.zeros(1, config.d_model), torch.ones(1, config.d_model), probes=16)
    head = AttentionHead(
        {
            name: 10 * one if "probes" in name or "values" in name else one
            for name, one in head.state_dict().items()
            if name not in ("answer_weights", "evidence_probes")
        }
    )
    replace(stored, method="query", query=settings, head=head.to_bytes()).save(folder)
    return folder


def save_cross_encoder(folder, labels=1):
    """Write a ModernBERT for pairs of up to 96 tokens, with a token for each byte."""
    controls = {"pad_token": "[PAD]", "cls_token": "[CLS]", "sep_token": "[SEP]"}
    pieces = [*controls.values(), *sorted(pre_tokenizers.ByteLevel.alphabet())]
    tokenizer = Tokenizer(models.BPE({piece: i for i, piece in enumerate(pieces)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    frames = {"single": "[CLS] $A [SEP]", "pair": "[CLS] $A [SEP] $B [SEP]"}
    tokenizer.post_processor = processors.TemplateProcessing(**frames, special_tokens=[("[CLS]", 1), ("[SEP]", 2)])
    inputs = ["input_ids", "attention_mask"]
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, model_input_names=inputs, **controls).save_pretrained(folder)
    ids = {"pad_token_id": 0, "cls_token_id": 1, "bos_token_id": 1, "sep_token_id": 2, "eos_token_id": 2}
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = ModernBertConfig(vocab_size=len(pieces), max_position_embeddings=96, num_labels=labels, **sizes, **ids)
    config.initializer_range = 0.5
    torch.manual_seed(0)
    AutoModelForSequenceClassification.from_config(config).save_pretrained(folder)
    return folder
