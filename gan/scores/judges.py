"""The frozen networks whose features the measures read. Imports no torch until one is loaded."""

import functools
import hashlib
import importlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from t2igan.gan.files import weights

if TYPE_CHECKING:
    from torch import nn

DINOV2_WEIGHTS = "timm/vit_small_patch14_dinov2.lvd142m"
SIGLIP_WEIGHTS = "timm/ViT-B-16-SigLIP"


@dataclass(frozen=True)
class Judge:
    """`load()` gives a module. Called with uint8 pixels [batch, 3, height, width] and their captions, that returns
    tensors by name, each with a row an image.

    `files()` fetches its weights. Only a judge that names them has its features of real images cached.
    """

    name: str
    load: "Callable[[], nn.Module]"
    files: Callable[[], list[Path]] = list
    reads_captions: bool = False

    @property
    def checksums(self) -> tuple[str, ...]:
        return tuple(map(file_checksum, self.files()))


def file_checksum(path: Path) -> str:
    return _checksum(path, path.stat().st_mtime_ns)


@functools.cache
def _checksum(path: Path, _changed: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def built_in(name: str, network: str, files: Callable[[], list[Path]], reads_captions: bool = False) -> Judge:
    """One whose `network` is a class in networks.py that takes the files."""
    return Judge(name, partial(_load, network, files), files, reads_captions)


def _load(network: str, files: Callable[[], list[Path]]) -> Any:
    return getattr(importlib.import_module("t2igan.gan.scores.networks"), network)(*files())


def _from_hub(repository: str, *names: str) -> list[Path]:
    return [weights.hub_file(repository, name) for name in names]


def _stands_for_another() -> Any:
    raise NotImplementedError


_CLIP_FILES = partial(_from_hub, weights.CLIP, "open_clip_model.safetensors")
_SIGLIP_FILES = partial(_from_hub, SIGLIP_WEIGHTS, "open_clip_model.safetensors", "tokenizer.json")

CLIP_IMAGE = built_in("clip_image", "ClipImage", _CLIP_FILES)
CLIP_TEXT = built_in("clip_text", "ClipText", _CLIP_FILES, reads_captions=True)
DINOV2 = built_in("dinov2", "Dinov2", partial(_from_hub, DINOV2_WEIGHTS, "model.safetensors"))
SIGLIP = built_in("siglip", "Siglip", _SIGLIP_FILES, reads_captions=True)

# Whichever extractor the request names. It gives "inception" and "logits".
INCEPTION = Judge("inception", _stands_for_another)
# The pair of encoders in the scored snapshot. They give "own_image" and "own_text".
OWN_ENCODERS = Judge("own", _stands_for_another, reads_captions=True)
