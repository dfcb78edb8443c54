"""How a model plugs into the training loop."""

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from t2igan.gan.generator import Generated, Generator
from t2igan.gan.scores.alignment import groups_of
from t2igan.gan.settings import GanSettings
from t2igan.gan.text.encoder import Text, TextEncoder
from t2igan.gan.text.pair import Encoders


class Progress(NamedTuple):
    """Where a run stands before a step. It is the same on every worker."""

    step: int = 1  # The one about to be taken.
    images: int = 0
    epochs: float = 0.0
    share: float = 0.0  # Of the run, from 0 to 1, whether its length is in steps, epochs or minutes.


class Batch(NamedTuple):
    """One group: the samples that share BatchNorm statistics and wrong pairs."""

    pixels: Tensor  # uint8 [batch, 3, size, size]
    text: Tensor  # What the task's `text_input` made of the captions.
    ids: Tensor  # [batch]; equal for two views of one image
    labels: Tensor  # [batch]; -1 where there is none

    @property
    def groups(self) -> Tensor:
        return groups_of(self.ids, self.labels)

    @property
    def mismatched(self) -> Tensor:
        """[batch]: whether the image before each sample, `roll(1)`, is a wrong one for its caption."""
        return self.groups != self.groups.roll(1)

    def split(self, parts: int) -> list["Batch"]:
        return [Batch(*part) for part in zip(*(column.chunk(parts) for column in self), strict=True)]


@dataclass(frozen=True)
class Trainable:
    module: nn.Module
    rate: Callable[[Progress], float]
    clipped: list[nn.Parameter] = field(default_factory=list)  # Their joint gradient is cut to `max_norm`.
    max_norm: float = 0.0
    betas: tuple[float, float] = (0.5, 0.999)
    # In place of Adam. A parameter group's learning rate is `rate` times its "rate_scale", if it has one.
    optimizer: Callable[[nn.Module], torch.optim.Optimizer] | None = None


@dataclass(frozen=True)
class Update:
    network: str
    loss: Tensor
    terms: dict[str, Tensor]  # Scalars to log.

    def detached(self) -> "Update":
        return Update(self.network, self.loss.detach(), {name: term.detach() for name, term in self.terms.items()})


class Task:
    networks: dict[str, Trainable]
    frozen: list[nn.Module]
    text_encoder: TextEncoder
    compilable: tuple[str, ...] = ()  # The methods that do the bulk of the work, on inputs of fixed shapes.
    spans_ranks = False  # Whether a loss needs the other ranks' samples.

    def text_input(
        self, captions: Sequence[str], vectors: np.ndarray | None, seeds: Sequence[int] | None = None
    ) -> Tensor:
        """`Batch.text`, on any device. It runs outside the step. In training, each caption comes with a seed."""
        if seeds is None:
            return self.text_encoder.inputs(captions, vectors)
        return self.text_encoder.training_inputs(captions, vectors, seeds)

    def image_input(self, pixels: Tensor, seeds: Sequence[int]) -> Tensor:
        """`Batch.text` for images without captions, if the model's config says that it `learns_without_captions`."""
        raise NotImplementedError

    def advance(self, progress: Progress) -> None:
        """Called before each step, outside any CUDA graph: the place to `fill_` tensors that follow a schedule."""

    def plan(self, step: int) -> Hashable:
        """What sets this step's updates apart, such as `step % 16 == 0` for a lazy penalty. It has few values."""
        return None

    def updates(self, batch: Batch, plan: Any = None) -> Iterator[Update]:
        """Any number, of any networks. The loop does backward and step after each, before it asks for the next.

        The loop may run this several times in a step, or replay its kernels without running it. So it must depend
        only on its arguments, on tensors and on torch's random numbers, and change nothing but the networks' buffers.
        """
        raise NotImplementedError

    def to(self, device: torch.device) -> None:
        for module in [*self.frozen, *(trainable.module for trainable in self.networks.values())]:
            module.to(device)


class GanTask(Task):
    """Generates once, then updates the discriminators and the generator."""

    compilable = "generate", "discriminator_loss", "generator_loss"

    def __init__(
        self, config: GanSettings, encoders: Encoders, generator: Generator, discriminators: nn.Module
    ) -> None:
        self.text_encoder = encoders.text.eval().requires_grad_(False)
        self.generator = generator
        self.config, self.discriminators = config, discriminators
        self.frozen = [self.text_encoder]
        for module in self.generator.modules():
            if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
                module.track_running_stats = False  # Snapshots measure their own, so training keeps none.

        def schedule(first: float) -> Callable[[Progress], float]:
            return lambda progress: first * config.rate_factor(progress.epochs)

        betas = config.first_beta, config.second_beta
        self.networks = {
            "discriminators": Trainable(discriminators, schedule(config.discriminator_rate), betas=betas),
            "generator": Trainable(self.generator, schedule(config.generator_rate), betas=betas),
        }

    def initialise(self) -> None:
        """Draws the first weights. That is slow at full size, so a resumed run leaves it out."""
        self.generator.apply(self.initialise_layer)
        self.discriminators.apply(self.initialise_layer)

    def initialise_layer(self, module: nn.Module) -> None:
        """Without one of the model's own, a layer keeps PyTorch's first weights."""

    def expect_precision(self, dtype: torch.dtype) -> None:
        """Follows `to`. Steps run under autocast to this type, but `text_input` does not."""

    def fit(self, captions: list[str], images: Iterable[Tensor]) -> None:
        """A new run shows the task some training data, the same on every worker, once it has its first weights.

        `captions` is empty if the data has none. `images` are batches of pixels, read only as they are asked for.
        """

    def encode(self, text_input: Tensor) -> Text:
        return self.text_encoder(text_input)

    def updates(self, batch: Batch, plan: Any = None) -> Iterator[Update]:
        text = self.encode(batch.text)
        noise = torch.randn(len(batch.ids), self.generator.noise_size, device=batch.ids.device)
        generated = self.generate(text, noise)
        yield Update("discriminators", *self.discriminator_loss(batch, text, [x.detach() for x in generated.images]))
        with without_gradients(self.discriminators):
            update = Update("generator", *self.generator_loss(batch, text, generated))
        yield update

    def generate(self, text: Text, noise: Tensor) -> Generated:
        return self.generator(text, noise)._replace(attention=[])  # Compiled, unused outputs still get gradients.

    def discriminator_loss(self, batch: Batch, text: Text, fakes: list[Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
        raise NotImplementedError

    def generator_loss(self, batch: Batch, text: Text, generated: Generated) -> tuple[Tensor, dict[str, Tensor]]:
        raise NotImplementedError


def weighted_sum(terms: dict[str, Tensor], weights: dict[str, float]) -> Tensor:
    """Of the terms that have a weight. The others are only logged."""
    return torch.stack([weights[name] * term for name, term in terms.items() if name in weights]).sum()


def summed_by_name(stages: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    names = dict.fromkeys(name for terms in stages for name in terms)
    return {name: functools.reduce(torch.add, [terms[name] for terms in stages if name in terms]) for name in names}


@contextlib.contextmanager
def without_gradients(module: nn.Module) -> Iterator[None]:
    """Saves their cost. It also keeps the generator's loss out of ZeRO's gradient buffers for the discriminators."""
    trained = [parameter for parameter in module.parameters() if parameter.requires_grad]
    module.requires_grad_(False)
    try:
        yield
    finally:
        for parameter in trained:
            parameter.requires_grad_(True)
