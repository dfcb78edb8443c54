"""Writes the safetensors format without stalling other threads.

The library's `save` holds the interpreter lock throughout, for seconds at full size, and all ranks wait for the one
that saves. Its `save_file` does not, but would need local disk for a run that is kept in object storage.
"""

import itertools
import json

import safetensors.torch
import torch
from torch import Tensor

PIECE_BYTES = 2**22
LENGTH_BYTES = 8  # The file begins with the length of its JSON header, which is padded to a multiple of this.


def serialised(tensors: dict[str, Tensor]) -> bytes:
    names = sorted(tensors, key=lambda name: (-tensors[name].element_size(), name))  # So that each one is aligned.
    type_names = {dtype: _name_of(dtype) for dtype in {tensor.dtype for tensor in tensors.values()}}
    spans = itertools.pairwise(itertools.accumulate((tensors[name].nbytes for name in names), initial=0))
    entries = {
        name: {"dtype": type_names[tensors[name].dtype], "shape": tensors[name].shape, "data_offsets": span}
        for name, span in zip(names, spans, strict=True)
    }
    header = json.dumps(entries).encode()
    header += b" " * (-len(header) % LENGTH_BYTES)
    pieces = [len(header).to_bytes(LENGTH_BYTES, "little"), header]
    for name in names:
        content = tensors[name].detach().cpu().contiguous().view(-1).view(torch.uint8)
        pieces += [piece.numpy().tobytes() for piece in content.split(PIECE_BYTES)]
    return b"".join(pieces)  # Python lets go of the lock while it joins `bytes`.


def _name_of(dtype: torch.dtype) -> str:
    return str(json.loads(safetensors.torch.save({"": torch.empty(0, dtype=dtype)})[LENGTH_BYTES:])[""]["dtype"])
