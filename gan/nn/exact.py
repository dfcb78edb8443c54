"""Float32 that means float32, so that an image or a score differs between devices only by rounding."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import torch

_all: Any = torch.backends
_BACKENDS = _all.cuda.matmul, _all.cudnn.conv, _all.cudnn.rnn, _all.mkldnn.matmul, _all.mkldnn.conv, _all.mkldnn.rnn
_lock = threading.Lock()
_earlier: list[list[str]] = []  # The settings are the whole process's, so the last thread to leave restores them.


@contextlib.contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Without TF32 or autocast. The caller's settings come back afterwards."""
    with _lock:
        _earlier.append([backend.fp32_precision for backend in _BACKENDS])
        _set(["ieee"] * len(_BACKENDS))
    try:
        with torch.autocast(device.type, enabled=False):
            yield
    finally:
        with _lock:
            _set(_earlier.pop())


def _set(precisions: list[str]) -> None:
    for backend, precision in zip(_BACKENDS, precisions, strict=True):
        backend.fp32_precision = precision
