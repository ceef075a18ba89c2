"""LoRA adapters in PEFT's folder format. They are merged at load time, so they cost nothing per call."""

import hashlib
import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rag_filters.models.files import read_json
from rag_filters.models.hub import ADAPTER_CONFIG, ADAPTER_FOLDERS, ADAPTER_WEIGHTS

if TYPE_CHECKING:
    from torch import Tensor

_FACTOR_NAME = re.compile(r"base_model\.model\.(.+)\.lora_([AB])\.weight")


@dataclass(frozen=True)
class Adapter:
    """The two files of a PEFT folder."""

    config: bytes = field(repr=False)
    weights: bytes = field(repr=False)

    @classmethod
    def read(cls, folder: Path) -> "Adapter":
        """Read a plain LoRA that PEFT's `save_pretrained` wrote."""
        read_json(folder / ADAPTER_CONFIG)
        return cls((folder / ADAPTER_CONFIG).read_bytes(), (folder / ADAPTER_WEIGHTS).read_bytes())

    @classmethod
    def from_factors(
        cls, factors: Mapping[str, tuple["Tensor", "Tensor"]], base_model: str | None, task: str | None = "SEQ_2_SEQ_LM"
    ) -> "Adapter":
        """Store each module's (A, B), whose product B @ A is added to its weight, in fp16."""
        import safetensors.torch

        tensors = {
            f"base_model.model.{module}.lora_{side}.weight": factor.detach().half().cpu().contiguous()
            for module, pair in factors.items()
            for side, factor in zip("AB", pair, strict=True)
        }
        rank = len(next(iter(factors.values()))[0])
        config = {"peft_type": "LORA", "task_type": task, "base_model_name_or_path": base_model}
        sizes = {"r": rank, "lora_alpha": rank, "target_modules": sorted(factors)}
        return cls(json.dumps(config | sizes, indent=2).encode() + b"\n", safetensors.torch.save(tensors))

    @property
    def settings(self) -> dict[str, Any]:
        """PEFT's configuration."""
        return dict(json.loads(self.config))

    def content(self, line_end: bytes = b"\n") -> bytes:
        """Both files joined, for hashing. The config's line ends become `line_end`, as Git and Windows rewrite them."""
        return self.config.replace(b"\r\n", b"\n").replace(b"\n", line_end) + self.weights

    @property
    def folder_name(self) -> str:
        """A name that changes whenever the content does."""
        return ADAPTER_FOLDERS.replace("*", hashlib.sha256(self.content()).hexdigest()[:12])

    @property
    def files(self) -> dict[str, bytes]:
        """The content of each file, by its path within a saved filter."""
        names = (f"{self.folder_name}/{name}" for name in (ADAPTER_CONFIG, ADAPTER_WEIGHTS))
        return dict(zip(names, (self.config, self.weights), strict=True))

    def factors(self) -> dict[str, tuple["Tensor", "Tensor"]]:
        """Each module's (A, B) in fp32, with PEFT's scale folded into B."""
        import safetensors.torch

        try:
            tensors = safetensors.torch.load(self.weights)
        except safetensors.SafetensorError as error:
            raise OSError(f"{ADAPTER_WEIGHTS} is damaged ({error}).") from error
        factors = {}
        for name, tensor in tensors.items():
            if not (match := _FACTOR_NAME.fullmatch(name)):
                raise ValueError(f"The adapter holds {name!r}, which is no LoRA factor. Merge it with PEFT first.")
            factors[match[1], match[2]] = tensor.float()
        config = self.settings
        scale = config["lora_alpha"] / (math.sqrt(config["r"]) if config.get("use_rslora") else config["r"])
        return {module: (a, scale * factors[module, "B"]) for (module, side), a in factors.items() if side == "A"}

    def updates(
        self, shapes: Mapping[str, Sequence[int]], ignored: Iterable[str] = ()
    ) -> dict[str, tuple["Tensor", ...]]:
        """Map each weight's name to the (B, A) to add to it. Skip modules whose name has an `ignored` string."""
        updates: dict[str, tuple[Tensor, ...]] = {}
        for module, (a, b) in self.factors().items():
            if any(part in module for part in ignored):
                continue
            # BART's checkpoints name their tensors with or without this prefix.
            name = f"{module}.weight" if f"{module}.weight" in shapes else f"{module.removeprefix('model.')}.weight"
            if list(shapes.get(name, ())) != [len(b), a.shape[1]]:
                raise ValueError(f"The adapter was made for another base model: {module!r} does not fit this one.")
            updates[name] = b, a
        return updates
