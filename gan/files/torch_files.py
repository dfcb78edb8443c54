"""Opens other people's .pth files without letting them run code."""

import collections
import io
import pickle
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from t2igan.gan.errors import ModelError

STORAGES = {
    "FloatStorage": torch.float32,
    "DoubleStorage": torch.float64,
    "HalfStorage": torch.float16,
    "LongStorage": torch.int64,
}


def load_state(path: Path) -> dict[str, Tensor]:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise ModelError(f"Cannot read {path}: {error.strerror}.") from None
    try:
        if content.startswith(b"PK"):
            state = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
        else:
            state = _old_state(io.BytesIO(content))
        return {name.removeprefix("module."): tensor.detach() for name, tensor in state.items()}
    except Exception as error:  # A damaged or hostile pickle can raise nearly anything.
        raise ModelError(f"{path} is not a plain PyTorch state dict ({type(error).__name__}).") from None


def _old_state(file: io.BytesIO) -> dict[str, Tensor]:
    """The format before torch 1.6, which `weights_only` refuses: five pickles, then each storage's length and bytes."""
    readers = [_Views(file) for _ in range(5)]
    _magic, _version, _system, views, keys = (reader.load() for reader in readers)
    storages = {}
    for key in keys:
        dtype = readers[3].dtypes[key]
        length = int.from_bytes(file.read(8), "little")
        storages[key] = torch.frombuffer(bytearray(file.read(length * dtype.itemsize)), dtype=dtype, count=length)
    return {
        name: storages[key].as_strided(size, stride, start + offset)
        for name, ((key, start), offset, size, stride) in views.items()
    }


class _Views(pickle.Unpickler):
    """Reads each tensor as plain numbers that say where it lies. Nothing that the file names is imported."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file, encoding="latin1")
        self.dtypes: dict[str, torch.dtype] = {}

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "collections", "OrderedDict":
                return collections.OrderedDict
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                return lambda *parts: parts[:4]
            case "torch._utils", "_rebuild_parameter":
                return lambda view, *_: view
            case "torch" | "torch.cuda", _ if name in STORAGES:
                return name
        raise pickle.UnpicklingError(f"it would call {module}.{name}")

    def persistent_load(self, saved: Any) -> tuple[str, int]:
        _, kind, key, _device, _length, part = saved
        self.dtypes[key] = STORAGES[kind]
        return key, part[1] if part else 0
