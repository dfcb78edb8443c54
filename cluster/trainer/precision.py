"""Mixed precision. It is our own autocast: DeepSpeed's applies only inside `engine(x)`, which a GAN cannot use."""

import torch

_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32}


def compute_type(precision: str, device: torch.device) -> torch.dtype:
    if precision == "auto":
        return torch.bfloat16 if has_bf16(device) else torch.float32
    return _TYPES[precision]


def wire_type(bits: int | str, compute: torch.dtype, device: torch.device) -> torch.dtype:
    """In which gradients travel. fp16 is safe only with the loss scaling that comes with computing in it."""
    if bits == 32 or (bits == "auto" and (device.type != "cuda" or compute == torch.float32)):
        return torch.float32
    return torch.float16 if compute == torch.float16 else torch.bfloat16


def has_bf16(device: torch.device) -> bool:
    """In hardware. Emulated, it is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()


def autocast(device: torch.device, dtype: torch.dtype) -> torch.autocast:
    enabled = dtype != torch.float32
    return torch.autocast(device.type, dtype if enabled else None, enabled)
