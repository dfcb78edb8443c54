"""The moving average of a generator's weights."""

import copy
from collections.abc import Iterable

import torch
from torch import nn

from t2igan.gan.generator import Generator
from t2igan.gan.nn.layout import in_fastest_layout
from t2igan.gan.text.encoder import Text


class AverageGenerator:
    def __init__(self, generator: Generator, decay: float) -> None:
        self.decay = decay
        self.generator = in_fastest_layout(copy.deepcopy(generator).requires_grad_(False).eval())
        self._trained = list(generator.parameters())
        self._source = generator
        self._averaged = list(self.generator.parameters())

    @torch.no_grad()
    def update(self, step: int) -> None:
        """The decay starts low, so that early snapshots do not still hold the random first weights."""
        torch._foreach_lerp_(self._averaged, self._trained, 1 - min(self.decay, step / (step + 9)))  # type: ignore[arg-type]

    @torch.no_grad()
    def calibrated(self, texts: Iterable[Text]) -> Generator:
        """A copy whose BatchNorm statistics are measured anew, so that they fit the averaged weights."""
        generator = copy.deepcopy(self.generator).train()
        for own, trained in zip(generator.buffers(), self._source.buffers(), strict=True):
            own.copy_(trained)
        for module in generator.modules():
            if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
                module.track_running_stats, module.momentum = True, None  # None gives each batch an equal weight.
                module.reset_running_stats()
        random = torch.Generator().manual_seed(0)
        for text in texts:
            noise = torch.randn(len(text.sentence), generator.noise_size, generator=random)
            generator(text, noise.to(text.sentence.device))
        return generator.eval()
