"""A trained generator with all that it needs: saved, loaded and run."""

import functools
import hashlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor
from upath import UPath

from t2igan.gan.config import GanConfig
from t2igan.gan.files import bundle
from t2igan.gan.generator import Generator
from t2igan.gan.nn.frozen import freeze
from t2igan.gan.nn.layers import to_pixels
from t2igan.gan.nn.packed import packed
from t2igan.gan.registry import plugins_for, stored_model
from t2igan.gan.text.encoder import Text
from t2igan.gan.text.pair import Encoders

GPU_BATCH = 32


class Rendering(NamedTuple):
    pixels: dict[int, Tensor]  # By size: uint8 [images, 3, size, size]
    attention: Sequence[Tensor]  # By stage: [images, height, width, words]


@dataclass(frozen=True)
class Sampling:
    truncation: float | None = None  # Noise is drawn within this many standard deviations.
    condition_samples: int = 1  # PPAN's n: the code is the mean of this many draws (eq. 2).
    same_noise: bool = False  # The noise follows from the seed alone, whatever the caption.


class Wish(NamedTuple):
    """All that decides one of a snapshot's images."""

    caption: str
    seed: int
    sampling: Sampling = Sampling()
    vector: np.ndarray | None = None  # For a model that takes one in place of the caption.


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@dataclass(frozen=True)
class Snapshot:
    step: int
    config: GanConfig
    encoders: Encoders
    generator: Generator

    def contents(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        fields: dict[str, Any] = {
            "step": self.step,
            "model": self.config.model_dump(),
            "text": self.encoders.text.description(),
        }
        fields |= {"plugins": plugins_for(fields)}
        return fields, self.encoders.tensors() | bundle.with_prefix("generator", self.generator.state_dict())

    @classmethod
    def load(cls, folder: Path | UPath, device: torch.device | None = None) -> Self:
        fields, tensors = bundle.unpack(folder, "snapshot")
        config = stored_model(fields)
        encoders = Encoders.restore(fields["text"], tensors)
        generator = config.build_generator(encoders.text)
        generator.load_state_dict(bundle.under("generator", tensors))
        packed(freeze(generator)).to(device or default_device())
        packed(encoders.text).to(device or default_device())
        return cls(fields["step"], config, encoders, generator)

    @functools.cached_property
    def device(self) -> torch.device:
        return next(self.generator.parameters()).device

    @torch.inference_mode()
    def encode(self, captions: Sequence[str], vectors: np.ndarray | None = None) -> Text:
        return self.encoders.text(self.encoders.text.inputs(captions, vectors).to(self.device))

    def noise(self, seed: int, sampling: Sampling) -> Tensor:
        """From the seed alone, and the same on every device and torch version."""
        size, condition = self.generator.noise_size, self.generator.condition_size
        uniform = np.random.default_rng(seed).random(size + (sampling.condition_samples - 1) * condition)
        tail = torch.special.ndtr(torch.tensor(-min(sampling.truncation or 8.0, 8.0), dtype=torch.float64))
        normal = torch.special.ndtri(tail + torch.from_numpy(uniform) * (1 - 2 * tail)).float()
        epsilon = torch.cat([normal[:condition], normal[size:]]).view(sampling.condition_samples, condition).mean(dim=0)
        return torch.cat([epsilon, normal[condition:size]])

    def noise_for(self, wish: Wish) -> Tensor:
        """Captions that share their noise share a pose and a background, and a set of them has a far worse FID."""
        if wish.sampling.same_noise:
            return self.noise(wish.seed, wish.sampling)
        if wish.vector is None:  # The words as they are read, so that what has no effect has none here either.
            text = " ".join(self.encoders.text.read(wish.caption).words).encode(errors="replace")
        else:
            text = wish.vector.astype("<f4").tobytes()
        return self.noise(int.from_bytes(hashlib.sha256(b"%d %b" % (wish.seed, text)).digest()), wish.sampling)

    @torch.inference_mode()
    def render(self, text: Text, wishes: Sequence[Wish]) -> Rendering:
        generated = self.generator(text, torch.stack([self.noise_for(wish) for wish in wishes]).to(self.device))
        pixels = {images.shape[-1]: to_pixels(images) for images in generated.images}
        return Rendering(pixels, generated.attention)

    @property
    def batch_size(self) -> int:
        """Kernels round differently at different batch sizes. So that an image does not depend on its neighbours even
        in the last bit, the batch size is fixed: one on a CPU, which gains little from more, and padded on a GPU.
        """
        return 1 if self.device.type == "cpu" else GPU_BATCH

    def draw(self, wishes: Sequence[Wish]) -> dict[int, Tensor]:
        """By size, on the host."""
        parts, read_last = [], None
        for batch in itertools.batched(wishes, self.batch_size):
            batch += batch[-1:] * (self.batch_size - len(batch))
            vectors = [wish.vector for wish in batch if wish.vector is not None]
            if (captions := [wish.caption for wish in batch]) != read_last or vectors:
                text, read_last = self.encode(captions, np.stack(vectors) if vectors else None), captions
            parts.append(self.render(text, batch).pixels)
        return {side: torch.cat([part[side] for part in parts])[: len(wishes)].cpu() for side in parts[0]}

    def generate(
        self,
        captions: Sequence[str],
        seeds: Sequence[int],
        sampling: Sampling | None = None,
        vectors: np.ndarray | None = None,
    ) -> dict[int, Tensor]:
        """One image a caption."""
        rows = zip(captions, seeds, [None] * len(captions) if vectors is None else vectors, strict=True)
        return self.draw([Wish(caption, seed, sampling or Sampling(), vector) for caption, seed, vector in rows])
