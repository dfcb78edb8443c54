"""A model of your own: a hinge GAN with spectral normalisation, a lazy R1 penalty and two critic steps.

t2igan train examples/own_model.toml --plugin examples/own_model.py --data SHARDS --out RUN
t2igan generate RUN "a red flower" --plugin examples/own_model.py --out IMAGES
"""

from collections.abc import Iterator

import pydantic
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.parametrizations import spectral_norm

from t2igan import extend


@extend.register_model
class OwnConfig(extend.GanConfig):
    """Each field is a setting: `model.width` and so on. Resolution, noise size and rates are inherited."""

    name: str = "own"
    width: pydantic.PositiveInt = 64
    critic_steps: pydantic.PositiveInt = 2
    r1_weight: pydantic.NonNegativeFloat = 0.1
    r1_every: pydantic.PositiveInt = 4

    @property
    def doublings(self) -> int:
        return (self.resolution // 4).bit_length() - 1

    def build_generator(self, text: extend.TextEncoder) -> extend.Generator:
        return OwnGenerator(self, text.size)

    def build_task(self, encoders: extend.Encoders, classes: int) -> extend.GanTask:
        return OwnTask(self, encoders, self.build_generator(encoders.text), Critic(self, encoders.text.size))


class OwnGenerator(extend.Generator):
    def __init__(self, config: OwnConfig, text_size: int) -> None:
        super().__init__()
        self.noise_size, width = config.noise_size, config.width
        self.code = nn.Linear(text_size + config.noise_size, width * 4 * 4)
        self.layers = nn.Sequential()
        for _ in range(config.doublings):
            self.layers.extend([extend.UpConv(width, width), nn.BatchNorm2d(width), nn.ReLU()])
        self.layers.extend([extend.Conv(width, 3, 3, padding=1), nn.Tanh()])

    def forward(self, text: extend.Text, noise: Tensor) -> extend.Generated:
        first = self.code(torch.cat([4 * text.sentence, noise], dim=1))  # So that the noise does not drown the text.
        return extend.Generated([self.layers(first.unflatten(1, (-1, 4, 4)))])


class Critic(nn.Module):
    """A projection discriminator (Miyato and Koyama, 2018)."""

    def __init__(self, config: OwnConfig, text_size: int) -> None:
        super().__init__()
        self.layers, width = nn.Sequential(), config.width
        for inputs in [3] + [width] * (config.doublings - 1):
            self.layers.extend([spectral_norm(extend.Conv(inputs, width, 4, 2, 1)), nn.LeakyReLU(0.2)])
        self.realness = spectral_norm(nn.Linear(width * 4 * 4, 1))
        self.direction = spectral_norm(nn.Linear(text_size, width * 4 * 4))

    def forward(self, images: Tensor, sentence: Tensor) -> Tensor:
        features = self.layers(images).flatten(1)
        return (self.realness(features)[:, 0] + (features * self.direction(sentence)).sum(dim=1)).float()


class OwnTask(extend.GanTask):
    config: OwnConfig
    compilable = ("generate",)  # Not the critic: a compiled function has no second derivative.

    def plan(self, step: int) -> bool:
        return step % self.config.r1_every == 0

    def updates(self, batch: extend.Batch, plan: bool) -> Iterator[extend.Update]:
        """The trainer takes an optimizer step after each update."""
        text, real, critic = self.encode(batch.text), extend.to_unit_range(batch.pixels), self.discriminators

        def draw() -> Tensor:
            return self.generate(text, torch.randn(len(real), self.generator.noise_size, device=real.device)).images[0]

        for turn in range(self.config.critic_steps):
            with torch.no_grad():
                fake = draw()
            scores = critic(torch.cat([real, real.roll(1, 0), fake]), text.sentence.repeat(3, 1))
            of_real, of_wrong, of_fake = scores.chunk(3)
            rejected = extend.masked_mean(F.relu(1 + of_wrong), batch.mismatched) + F.relu(1 + of_fake).mean()
            terms = {"d_hinge": F.relu(1 - of_real).mean() + rejected / 2}
            if plan and turn == 0:
                terms["d_r1"] = self.config.r1_weight / 2 * self.config.r1_every * self.r1(real, text.sentence)
            yield extend.Update("discriminators", torch.stack([*terms.values()]).sum(), terms)

        with extend.without_gradients(critic):
            loss = -critic(draw(), text.sentence).mean()
        yield extend.Update("generator", loss, {"g_hinge": loss})

    def r1(self, real: Tensor, sentence: Tensor) -> Tensor:
        """Mescheder et al. (2018): the squared slope of the critic at real images."""
        real = real.detach().requires_grad_()
        (slope,) = torch.autograd.grad(self.discriminators(real, sentence).sum(), real, create_graph=True)
        return slope.square().sum(dim=(1, 2, 3)).mean()
