"""The checker's model. It reads windows of the sources and the answer, and gives each answer token two logits."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import safetensors.torch
import torch
from text_to_num import alpha2digit
from torch import Tensor, nn
from torch.nn import functional

from rag_filters.models.encoder import Encoder, Packing
from rag_filters.models.tokenizer import Tokenizer
from rag_filters.passages import Citation, Passage
from rag_filters.text.cleaning import clean, without_addresses
from rag_filters.text.lines import Span
from rag_filters.text.tables import named_cells
from rag_filters.text.units import Outline
from rag_filters.text.words import stems

# The most tokens of sources, of the answer, of the question, and of the context that a window repeats.
SOURCE_TOKENS, ANSWER_TOKENS, _QUERY_TOKENS, _CONTEXT_TOKENS = 1400, 400, 128, 96
# Type 0 is the question. Source tokens (1-3) and answer tokens (4-6) are typed by what the other side has of them:
# nothing, the token, or its bigram.
TOKEN_TYPES = 7
# T5 has no token for these, so it would read them all alike.
_SIGNS = {"<=": "at most", "≤": "at most", "≥": "at least", "<": "less than", "±": "plus or minus", "≠": "is not"}
_SIGN = re.compile(r"<=|[≤≥±≠]|<(?=[\d.$£€]|$)")

# The head's outputs: the log odds that a token is unsupported, and that it belongs to a refusal.
UNSUPPORTED, REFUSAL = 0, 1


@dataclass(frozen=True)
class TokenizedSegment:
    """A sentence, item, row, heading or block of code, or a source's title.

    Attributes:
        place: Where it is. A title's is empty.
        ids: Its tokens.
        context: The numbers of the earlier parts that a window repeats if it starts here.
        spans: In an answer, the word that each token belongs to.
    """

    place: Citation
    ids: list[int]
    context: list[int] = field(default_factory=list)
    spans: list[Span] = field(default_factory=list)


@dataclass(frozen=True)
class TokenWindow:
    """A window of tokens. `owners` has each token's part number, except for the repeated context at the start."""

    ids: list[int]
    owners: list[int]


@dataclass(frozen=True)
class ModelInput:
    """The input for one encoder pass. `sources` and `answer` locate their tokens, without the repeated context."""

    ids: list[int]
    types: list[int]
    sources: slice
    answer: slice


def source_parts(passages: Sequence[Passage], tokenizer: Tokenizer) -> list[TokenizedSegment]:
    """Each passage's title, and then its segments. A row's cells follow their columns' names."""
    parts: list[TokenizedSegment] = []
    for index, passage in enumerate(passages):
        outline, title = Outline(passage.text), len(parts)
        if outline.segments:
            name = tokenizer.encode(clean(f"source: {passage.heading}"))[:_CONTEXT_TOKENS]
            parts.append(TokenizedSegment(Citation(index, 0, 0), name + tokenizer.encode("|")))
        for number, segment in enumerate(outline.segments):
            text = " ".join(word for word, _ in _words(outline, number))
            context = [title, *(title + 1 + other for other in _context(outline, number))]
            parts.append(
                TokenizedSegment(Citation(index, segment.start, segment.end), tokenizer.encode(clean(text)), context)
            )
    return parts


def answer_parts(outline: Outline, tokenizer: Tokenizer, asked: bool = True) -> list[TokenizedSegment]:
    """Tokenize each segment of an answer. It goes word by word, as T5 does anyway, so that each token has a span.

    If nothing was `asked`, an opening sentence of one function word, such as "No.", claims nothing and is not read.
    """
    parts = []
    for number, segment in enumerate(outline.segments):
        words = list(_words(outline, number))
        if (
            not (asked or number)
            and len(words) > 1
            and re.fullmatch(r"[A-Za-z]+\.", words[0][0])
            and not stems(words[0][0])
        ):
            del words[0]
        tokens = [(token, span) for word, span in words for token in tokenizer.encode(clean(word))]
        ids, spans = [token for token, _ in tokens], [span for _, span in tokens]
        parts.append(TokenizedSegment(Citation(0, segment.start, segment.end), ids, _context(outline, number), spans))
    return parts


def cut_windows(parts: Sequence[TokenizedSegment], budget: int, first: int = 0) -> Iterator[TokenWindow]:
    """Pack the parts from `first` on into windows. A part or a source is split only if it exceeds the `budget`."""
    sizes: dict[int, int] = {}
    for part in parts:
        sizes[part.place.index] = sizes.get(part.place.index, 0) + len(part.ids)
    window = TokenWindow([], [])
    for number, part in enumerate(parts[first:], first):
        whole_source = part.place.end == 0 and sizes[part.place.index] <= budget
        needed = sizes[part.place.index] if whole_source else len(part.ids)
        if window.owners and len(window.ids) + needed > budget >= needed:
            yield window
            window = TokenWindow([], [])
        for token in part.ids:
            if len(window.ids) >= budget:
                yield window
                window = TokenWindow([], [])
            if not window.ids:
                window.ids.extend(_context_ids([parts[other].ids for other in part.context]))
            window.ids.append(token)
            window.owners.append(number)
    if window.owners:
        yield window


def model_input(sources: TokenWindow, query: str, answer: TokenWindow, tokenizer: Tokenizer) -> ModelInput:
    """The sources, the question and the answer, in that order."""
    query_ids = tokenizer.encode(clean(query))
    del query_ids[_QUERY_TOKENS // 2 : -_QUERY_TOKENS // 2]
    middle = tokenizer.closing + (query_ids and tokenizer.encode("question:") + query_ids) + tokenizer.encode("answer:")
    ids = sources.ids + middle + answer.ids + tokenizer.closing
    types = [*_token_types(sources.ids, answer.ids, 1), *[0] * len(middle), *_token_types(answer.ids, sources.ids, 4)]
    source_slice = slice(len(sources.ids) - len(sources.owners), len(sources.ids))
    answer_slice = slice(len(types) - len(answer.owners), len(types))
    return ModelInput(ids, types + [0] * len(tokenizer.closing), source_slice, answer_slice)


def _token_types(ids: Sequence[int], others: Sequence[int], first_type: int) -> list[int]:
    tokens, bigrams = set(others), set(pairwise(others))
    return [first_type + (pair[1] in tokens) + (pair in bigrams) for pair in pairwise([-1, *ids])]


def _context_ids(context: Sequence[list[int]]) -> list[int]:
    """The context that a window repeats. Each part gets an equal share, so a long one cannot push out a heading."""
    room = max(_CONTEXT_TOKENS // max(len(context), 1), 8)
    return [token for ids in context for token in ids[:room]][: 2 * _CONTEXT_TOKENS]


def _spelt_out(word: str) -> str:
    """Signs become words. A compound such as "twenty-five" becomes digits, since its pieces are other numbers."""
    if "-" in word and re.fullmatch(r"\W*\d+\W*", digits := alpha2digit(word, "en")):
        return str(digits)
    return _SIGN.sub(lambda match: f" {_SIGNS[match[0]]} ", word)


def _context(outline: Outline, number: int) -> list[int]:
    return sorted({*outline.context(number), number - 1} - {-1})


def _words(outline: Outline, number: int) -> Iterator[tuple[str, Span]]:
    """Yield a segment's words as the model reads them, each with its span.

    T5 has no token for a line break, so a heading ends in a colon, and a cell or a bare line in a semicolon.
    """
    segment, text = outline.segments[number], outline.part(number)
    header = next((unit.cue.start for unit in outline.around[number] if unit.kind == "table"), number)
    cells = named_cells(outline.part(header), text) if segment.kind == "row" else []
    cursor = 0
    for name, cell in cells or [("", text)]:
        start = text.find(cell, cursor)
        start, cursor = (start, start + len(cell)) if start >= 0 else (0, cursor)
        span = segment.start + start, min(segment.start + start + len(cell), segment.end)
        if name:
            yield f"{name}:", span
        for word in re.finditer(r"\S+", cell):
            # A table's rule and a heading's underline say nothing.
            if segment.kind not in ("header", "heading") or word[0].strip("-=:|~"):
                yield (
                    _spelt_out(without_addresses(word[0])),
                    (span[0] + word.start(), min(span[0] + word.end(), segment.end)),
                )
        if cells or cell.rstrip("*_\"')")[-1:] not in ".!?:;":
            yield ":" if segment.kind == "heading" else ";", (span[1], span[1])


class TokenHead(nn.Module):
    """Adds a type embedding to each token before the adapted layers, and classifies the answer's tokens after them."""

    def __init__(self, width: int) -> None:
        """Start with zero type embeddings, and a bias that makes both classes unlikely."""
        super().__init__()
        self.types = nn.Parameter(torch.zeros(TOKEN_TYPES, width))
        self.weight = nn.Parameter(torch.zeros(2, width))
        self.bias = nn.Parameter(torch.full((2,), -2.5))

    @classmethod
    def from_bytes(cls, data: bytes) -> "TokenHead":
        """Read what `to_bytes` wrote."""
        tensors = safetensors.torch.load(data)
        head = cls(tensors["types"].shape[1])
        head.load_state_dict(tensors)
        return head.requires_grad_(False)

    def to_bytes(self) -> bytes:
        """A safetensors file."""
        return safetensors.torch.save({name: tensor.cpu() for name, tensor in self.state_dict().items()})

    def forward(self, encoder: Encoder, states: Tensor, layer: int, given: ModelInput, packing: Packing) -> Tensor:
        """Run the encoder on from the `states` of a layer, shape (tokens, width), to logits of (answer tokens, 2)."""
        type_vectors = self.types[torch.tensor(given.types, device=states.device)]
        typed_states = states + type_vectors * states.square().mean(dim=1, keepdim=True).sqrt()
        (top,) = encoder.resume(typed_states, layer, packing, [encoder.depth])
        answer = functional.rms_norm(top[given.answer].float(), (encoder.width,))
        return functional.linear(answer, self.weight, self.bias).float()


def over_windows(logits: Tensor) -> Tensor:
    """From (windows, tokens, 2) to (tokens, 2). A token is supported if any window of the sources supports it."""
    return torch.stack([logits[..., UNSUPPORTED].amin(dim=0), logits[..., REFUSAL].mean(dim=0)], dim=1)


def sentence_logits(logits: Tensor) -> Tensor:
    """From (tokens, 2) to (2,). One false word spoils a sentence, so that logit is the log mean exp of the tokens'.

    >>> sentence_logits(torch.tensor([[-9.0, 1.0], [4.0, 3.0]])).round(decimals=1)
    tensor([3.3000, 2.0000])
    """
    return torch.stack([logits[:, UNSUPPORTED].logsumexp(dim=0) - math.log(len(logits)), logits[:, REFUSAL].mean()])
