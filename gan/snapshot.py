"""A trained generator with all that it needs: saved, loaded and run."""

import functools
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
        freeze(generator).to(device or default_device())
        encoders.text.to(device or default_device())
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

    @torch.inference_mode()
    def render(self, text: Text, seeds: Sequence[int], sampling: Sampling | None = None) -> Rendering:
        noise = torch.stack([self.noise(seed, sampling or Sampling()) for seed in seeds]).to(self.device)
        generated = self.generator(text, noise)
        pixels = {images.shape[-1]: to_pixels(images) for images in generated.images}
        return Rendering(pixels, generated.attention)

    def generate(
        self,
        captions: Sequence[str],
        seeds: Sequence[int],
        sampling: Sampling | None = None,
        vectors: np.ndarray | None = None,
    ) -> dict[int, Tensor]:
        """One image a caption, by size, on the host.

        Kernels round differently at different batch sizes. So that an image does not depend on its neighbours even
        in the last bit, the batch size is fixed: one on a CPU, which gains little from more, and padded on a GPU.
        """
        size = 1 if self.device.type == "cpu" else GPU_BATCH
        parts = []
        for start in range(0, len(captions), size):
            rows = [min(row, len(captions) - 1) for row in range(start, start + size)]
            text = self.encode([captions[row] for row in rows], None if vectors is None else vectors[rows])
            parts.append(self.render(text, [seeds[row] for row in rows], sampling).pixels)
        return {side: torch.cat([part[side] for part in parts])[: len(captions)].cpu() for side in parts[0]}
