"""One training step of `fast`."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from t2igan.gan.models.fast.discriminators import Discriminators
from t2igan.gan.models.fast.generator import FastGenerator
from t2igan.gan.models.fast.losses import discriminator_terms, generator_terms, realness_terms, saturation
from t2igan.gan.models.fast.settings import FastSettings
from t2igan.gan.models.fast.uncaptioned import ImageSentences
from t2igan.gan.models.fast.views import DRAWS, Seen, Views
from t2igan.gan.nn.layers import to_unit_range
from t2igan.gan.nn.muon import Muon
from t2igan.gan.task import Batch, GanTask, Progress, Trainable, Update, summed_by_name, weighted_sum, without_gradients
from t2igan.gan.text.encoder import Text
from t2igan.gan.text.pair import Encoders
from t2igan.gan.text.sentences import SentenceCache

LEAST_RATE = 0.02  # Of the first.
ADAM_SHARE = 0.2  # Of the rate, for what Muon leaves to Adam.
SATURATION_WEIGHT = 10.0

Loss = tuple[Tensor, dict[str, Tensor]]


class FastTask(GanTask):
    config: FastSettings
    generator: FastGenerator
    discriminators: Discriminators
    dtype = torch.float32
    compilable = "draw", "judge_both", "judge_fakes"

    def __init__(self, config: FastSettings, encoders: Encoders) -> None:
        self.views, self.sentences = Views(config.resolution), SentenceCache(encoders.text)
        example = self.views(torch.zeros(1, 3, config.resolution, config.resolution), torch.zeros(1, DRAWS))
        super().__init__(config, encoders, FastGenerator(config, encoders.text.size), Discriminators(config, example))
        self.frozen.append(self.views)
        self.networks = {
            "discriminators": self._trainable(self.discriminators, config.discriminator_rate),
            "generator": self._trainable(self.generator, config.generator_rate),
        }

    def _trainable(self, module: nn.Module, first_rate: float) -> Trainable:
        def rate(progress: Progress) -> float:
            return first_rate * np.interp(progress.share, [1 - self.config.cooling, 1], [1, LEAST_RATE]).item()

        betas = self.config.first_beta, self.config.second_beta
        return Trainable(module, rate, optimizer=lambda trained: Muon(trained, betas, ADAM_SHARE, self.dtype))

    def expect_precision(self, dtype: torch.dtype) -> None:
        self.dtype, self.sentences = dtype, SentenceCache(self.text_encoder, dtype)

    def text_input(
        self, captions: Sequence[str], vectors: np.ndarray | None, seeds: Sequence[int] | None = None
    ) -> Tensor:
        return self.sentences(captions)

    def encode(self, text_input: Tensor) -> Text:
        return Text(text_input, text_input[:, None], torch.ones_like(text_input[:, :1]))

    def fit(self, captions: list[str], images: Iterable[Tensor]) -> None:
        images = list(images)
        if captions:
            self.generator.code.fit(self.sentences(captions))
        else:
            self._image_sentences.fit(images)
        random = torch.Generator().manual_seed(0)
        draws = (torch.rand(len(x), DRAWS, generator=random).to(x.device) for x in images)
        seen = (self.views(to_unit_range(x), drawn).summaries for x, drawn in zip(images, draws, strict=True))
        for moments, rows in zip(self.discriminators.moments, zip(*seen, strict=True), strict=True):
            moments.fit(torch.cat(rows))

    def image_input(self, pixels: Tensor, seeds: Sequence[int]) -> Tensor:
        return self._image_sentences(pixels, seeds)

    @functools.cached_property
    def _image_sentences(self) -> ImageSentences:
        return ImageSentences(self.generator.code, self.sentences([""])[0], self.dtype)

    def updates(self, batch: Batch, plan: Any = None) -> Iterator[Update]:
        code = self.generator.code(batch.text)
        noise = torch.randn(len(code), self.generator.noise_size, device=code.device)
        reals, fakes, excess = self.draw(batch.pixels, code, noise, torch.rand(len(code), DRAWS, device=code.device))
        yield Update("discriminators", *self.judge_both(reals, fakes.each(Tensor.detach), code, batch))
        with without_gradients(self.discriminators):
            update = Update("generator", *self.judge_fakes(reals, fakes, excess, code, batch))
        yield update

    def draw(self, pixels: Tensor, code: Tensor, noise: Tensor, draws: Tensor) -> tuple[Seen, Seen, Tensor]:
        """The views of real and generated images. Their networks are frozen, so one pass serves both updates."""
        unbounded = self.generator.draw(code, noise)
        return self.views(to_unit_range(pixels), draws), self.views(unbounded.tanh(), draws), saturation(unbounded)

    def judge_both(self, reals: Seen, fakes: Seen, code: Tensor, batch: Batch) -> Loss:
        judges = self.discriminators
        textures = zip(judges.textures, reals.textures, fakes.textures, strict=True)
        parts = [realness_terms(judge(real), judge(fake)) for judge, real, fake in textures]
        for judge, real_view, fake_view in zip(judges.captioned, reals.captioned, fakes.captioned, strict=True):
            features = judge(real_view)
            real, wrong = judge.judge(features, code), judge.judge(features.roll(1, 0), code)
            parts.append(discriminator_terms(real, wrong, judge.judge(judge(fake_view), code), batch.mismatched))
        terms = summed_by_name(parts) | {"d_matching": judges.matcher(reals, code, batch.groups)}
        return torch.stack(list(terms.values())).sum(), terms

    def judge_fakes(self, reals: Seen, fakes: Seen, excess: Tensor, code: Tensor, batch: Batch) -> Loss:
        judges = self.discriminators
        parts = [generator_terms(judge(view)) for judge, view in zip(judges.textures, fakes.textures, strict=True)]
        for judge, view in zip(judges.captioned, fakes.captioned, strict=True):
            verdict = judge.judge(judge(view), code)
            parts.append(generator_terms(verdict.realness, verdict.match))
        terms = summed_by_name(parts) | {"g_matching": judges.matcher(fakes, code, batch.groups)}
        gaps = [gap(*both) for gap, *both in zip(judges.moments, reals.summaries, fakes.summaries, strict=True)]
        terms |= {"g_moments": torch.stack(gaps).sum(), "g_saturation": excess}
        weights = {"g_unconditional": 1.0, "g_conditional": 1.0, "g_saturation": SATURATION_WEIGHT}
        weights |= {"g_matching": self.config.matching_weight, "g_moments": self.config.moment_weight}
        return weighted_sum(terms, weights), terms
