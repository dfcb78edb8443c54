"""The stored form of checkpoints, snapshots and encoders: a folder with safetensors and JSON, and no pickle."""

import hashlib
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from upath import UPath

from t2igan.gan.errors import DamagedFiles, ModelError

if TYPE_CHECKING:
    from torch import Tensor

Kind = Literal["checkpoint", "snapshot", "encoder"]
FORMAT_VERSIONS: dict[Kind, int] = {"checkpoint": 1, "snapshot": 2, "encoder": 1}
TENSORS = "tensors.safetensors"
ENCODERS = "encoders.safetensors"  # A snapshot's frozen part. It is apart so that a run's snapshots can share it.
CHECKSUM_KEYS = {TENSORS: "sha256", ENCODERS: "encoders_sha256"}


def with_prefix[T](prefix: str, named: dict[str, T]) -> dict[str, T]:
    return {f"{prefix}.{name}": value for name, value in named.items()}


def under[T](prefix: str, named: dict[str, T]) -> dict[str, T]:
    return {name.removeprefix(f"{prefix}."): value for name, value in named.items() if name.startswith(f"{prefix}.")}


def host_copy(tensors: "dict[str, Tensor]") -> "dict[str, Tensor]":
    """A copy that training can no longer change."""
    import torch

    return {
        name: tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, tensor in tensors.items()
    }


def pack(kind: Kind, fields: dict[str, Any], tensors: "dict[str, Tensor]") -> dict[str, bytes]:
    """The folder's files, in the order to write them: it is whole once the JSON exists."""
    from t2igan.gan.files.tensor_file import serialised

    parts: dict[str, dict[str, Tensor]] = {TENSORS: {}}
    for name, tensor in tensors.items():
        is_frozen = kind == "snapshot" and name.startswith(("text.", "image."))
        parts.setdefault(ENCODERS if is_frozen else TENSORS, {})[name] = tensor
    files = {file: serialised(part) for file, part in parts.items()}
    checksums = {CHECKSUM_KEYS[file]: hashlib.sha256(content).hexdigest() for file, content in files.items()}
    index = {**fields, "format_version": FORMAT_VERSIONS[kind], **checksums}
    return files | {f"{kind}.json": json.dumps(index).encode()}


def read_fields(folder: Path | UPath, kind: Kind) -> dict[str, Any]:
    try:
        fields: dict[str, Any] = json.loads((folder / f"{kind}.json").read_bytes())
        newer = fields["format_version"] > FORMAT_VERSIONS[kind]
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        raise DamagedFiles(f"{folder} is not a whole {kind}: its {kind}.json is missing or damaged.") from None
    if newer:
        raise ModelError(f"{folder} has {kind} format {fields['format_version']}, newer than this t2igan. Upgrade it.")
    return fields


def read_tensor_file(folder: Path | UPath, kind: Kind, file: str = TENSORS) -> bytes:
    checksum = read_fields(folder, kind).get(CHECKSUM_KEYS[file])
    content = (folder / file).read_bytes() if (folder / file).exists() else b""
    if hashlib.sha256(content).hexdigest() != checksum:
        raise DamagedFiles(f"{folder} is not a whole {kind}: its {file} is missing or damaged.")
    return content


def unpack(folder: Path | UPath, kind: Kind) -> "tuple[dict[str, Any], dict[str, Tensor]]":
    import safetensors.torch

    fields, tensors = read_fields(folder, kind), safetensors.torch.load(read_tensor_file(folder, kind))
    if CHECKSUM_KEYS[ENCODERS] in fields:
        tensors |= safetensors.torch.load(read_tensor_file(folder, kind, ENCODERS))
    return fields, tensors
