"""Running an encoder on fixed token ids."""

import torch
from transformers import AutoModelForSeq2SeqLM

from rag_filters.models.encoder import Packing, load_encoder

CPU = torch.device("cpu")
LENGTHS = [5, 300, 41]
SEQUENCES = torch.randint(4, 99, (sum(LENGTHS),), generator=torch.Generator().manual_seed(0)).split(LENGTHS)


def encode(folder, dtype):
    encoder = load_encoder(folder, CPU, dtype)
    return encoder(torch.cat(SEQUENCES), Packing(LENGTHS, CPU), [2, encoder.depth])


@torch.inference_mode()
def error_against_hugging_face(folder):
    """The largest relative error of a token's state, in the second layer and the last."""
    plain = AutoModelForSeq2SeqLM.from_pretrained(folder, attn_implementation="eager").get_encoder()
    hidden = [plain(ids[None], output_hidden_states=True).hidden_states for ids in SEQUENCES]
    expected = torch.cat([own[layer][0] for layer in (2, -1) for own in hidden])
    return ((torch.cat(encode(folder, torch.float32)) - expected).norm(dim=1) / expected.norm(dim=1)).max()
