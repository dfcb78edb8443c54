"""Opens the field's pickles without letting them run code."""

import io
import pickle
from pathlib import Path
from typing import Any

from t2igan.shards.errors import DataError

_ARRAY_PARTS = {
    ("numpy", "ndarray"),
    ("numpy", "dtype"),
    ("numpy._core.multiarray", "_reconstruct"),
    ("numpy._core.multiarray", "scalar"),
    ("numpy._core.numeric", "_frombuffer"),
    ("_codecs", "encode"),  # How protocol 2 spells bytes.
}


class _DataOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core.", "numpy._core.")
        if (module, name) not in _ARRAY_PARTS:
            raise pickle.UnpicklingError(f"it would call {module}.{name}")
        return super().find_class(module, name)


def load_data_pickle(path: Path) -> Any:
    return loads_data_pickle(path.read_bytes(), path)


def loads_data_pickle(content: bytes, path: Path) -> Any:
    """Lists, dicts, strings, numbers and NumPy arrays, from Python 2 or 3. Anything else is refused."""
    if content.isascii():  # Protocol 0 is text, and copies that went through Windows have its line ends.
        content = content.replace(b"\r\n", b"\n")
    try:
        return _DataOnly(io.BytesIO(content), encoding="latin1").load()
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise DataError(f"{path} is not a pickle of plain data ({error}). Download it again.") from None
