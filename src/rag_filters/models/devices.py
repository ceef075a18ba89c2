"""Choosing a device and a number format by what the hardware can do."""

import warnings

import torch

from rag_filters.models.int8 import cpu_has, int8_works
from rag_filters.models.process import check_not_forked, device_turn

# The first release with `index_copy_` on MPS.
_MIN_MPS_TORCH = "2.8"
_DTYPES = {
    **dict.fromkeys(("float32", "fp32"), torch.float32),
    **dict.fromkeys(("bfloat16", "bf16"), torch.bfloat16),
    **dict.fromkeys(("float16", "fp16"), torch.float16),
    "int8": torch.int8,
}


def choose_device(wanted: str | torch.device | None) -> torch.device:
    """The device asked for, if it works; by default CUDA, then MPS, then the CPU."""
    counts = {"cuda": torch.cuda.device_count(), "mps": int(torch.backends.mps.is_available()), "cpu": 1}
    if wanted in (None, "auto"):
        device = torch.device(next(kind for kind, count in counts.items() if count))
        if problem := _device_problem(device):
            advice = "so the model runs on the CPU. Pass device='cpu' to silence this"
            warnings.warn(f"torch finds a {device} device and cannot use it ({problem}), {advice}.", stacklevel=2)
            return torch.device("cpu")
        return device
    kind, _, index = str(wanted).partition(":")
    if kind not in counts or (index and not index.isdecimal()):
        raise ValueError(f"device must be 'cpu', 'cuda', 'cuda:N' or 'mps', got {wanted!r}.")
    if int(index or 0) >= counts[kind]:
        raise ValueError(f"device={wanted!r} is not available: torch finds {counts[kind]} {kind} device(s).")
    if problem := _device_problem(device := torch.device(str(wanted))):
        raise ValueError(f"device={wanted!r} is not available: torch finds it and cannot use it ({problem}).")
    return device


def _device_problem(device: torch.device) -> str | None:
    """Why a detected device fails, or None. Only running a kernel reveals an old driver or an unsupported GPU."""
    if device.type == "cpu":
        return None
    if device.type == "mps" and torch.__version__ < _MIN_MPS_TORCH:
        return f"MPS needs torch {_MIN_MPS_TORCH} or later, and this is {torch.__version__}"
    check_not_forked(device.type)
    try:
        with device_turn(device.type):
            torch.ones(1, device=device).add(1).item()
    except (AssertionError, RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        return str(error).strip().partition("\n")[0]
    return None


def choose_dtype(
    wanted: str | torch.dtype | None,
    device: torch.device,
    model_type: str,
    under_head: bool = False,
    generator: bool = False,
) -> torch.dtype:
    """The format asked for, if it is safe.

    On an x86 CPU with AVX2, the default is int8 for the models measured in it: a T5 or XLM-RoBERTa encoder under a
    head, and a BART `generator`. Otherwise it is native bf16, then int8 for a T5 on a CPU with VNNI, then fp32.
    """
    if wanted in (None, "auto"):
        measured = (under_head and model_type in ("t5", "xlm-roberta")) or (generator and model_type == "bart")
        t5_with_vnni = model_type == "t5" and cpu_has("vnni") and not _has_bf16(device)
        int8 = device.type == "cpu" and ((measured and cpu_has("avx2")) or t5_with_vnni) and int8_works()
        return torch.int8 if int8 else fastest_float(device)
    dtype = _DTYPES.get(str(wanted).removeprefix("torch."))
    if dtype is None:
        raise ValueError(f"dtype must be 'float32', 'bfloat16', 'float16' or 'int8', got {wanted!r}.")
    if dtype == torch.float16 and model_type == "t5":
        raise ValueError("T5 overflows to NaN in float16 (fp16). Use dtype='bfloat16' or dtype='float32'.")
    if dtype == torch.int8 and device.type != "cpu":
        raise ValueError(f"dtype='int8' is for CPUs, and the device is {device}. Use dtype='bfloat16' there.")
    if dtype == torch.int8 and not int8_works():
        warnings.warn(
            "int8 needs Numba's JIT and operators that this torch may lack, so floats are used.", stacklevel=2
        )
        return fastest_float(device)
    return dtype


def fastest_float(device: torch.device) -> torch.dtype:
    """bf16 where the hardware has it, and fp32 elsewhere."""
    return torch.bfloat16 if _has_bf16(device) else torch.float32


def _has_bf16(device: torch.device) -> bool:
    """Whether bf16 runs natively. Emulated, it is far slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and cpu_has("avx512_bf16")
