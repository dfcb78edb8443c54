"""MS-GAN's full objective, eq. 7."""

import itertools
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from t2igan.gan.generator import Generated
from t2igan.gan.models.damsm.losses import matching_loss, sentence_scores, word_scores
from t2igan.gan.models.msgan.discriminator import Discriminator, FeatureDiscriminator, Verdict
from t2igan.gan.models.msgan.generator import Modulation, MsganGenerator
from t2igan.gan.models.msgan.losses import discriminator_terms, generator_terms
from t2igan.gan.models.msgan.settings import MsganSettings
from t2igan.gan.nn.casting import weights_cast_together
from t2igan.gan.nn.layers import kl_loss, pyramid, side_by_side
from t2igan.gan.task import Batch, GanTask, summed_by_name, weighted_sum
from t2igan.gan.text.encoder import Text
from t2igan.gan.text.pair import Encoders


class MsganTask(GanTask):
    config: MsganSettings
    generator: MsganGenerator

    def __init__(self, config: MsganSettings, encoders: Encoders) -> None:
        wanted = config.damsm_weight or config.feature_discriminators
        self.image_encoder = encoders.image_encoder() if wanted else None
        self.backbone = self.image_encoder.backbone if self.image_encoder and config.feature_discriminators else None
        sizes, text_size = config.sizes[:-1] if self.backbone else config.sizes, encoders.text.size
        self.stages: list[Discriminator | FeatureDiscriminator] = [Discriminator(config, s, text_size) for s in sizes]
        if self.backbone:
            maps = self.backbone(torch.zeros(1, 3, config.resolution, config.resolution))
            self.stages += [FeatureDiscriminator(config, x.shape[1], x.shape[2], text_size) for x in maps]
        super().__init__(config, encoders, MsganGenerator(config, encoders.text.size), nn.ModuleList(self.stages))
        if self.image_encoder:
            self.frozen.append(self.image_encoder)
        self.weights = {
            **dict.fromkeys(["d_unconditional", "d_conditional", "g_unconditional", "g_conditional"], 1.0),
            **dict.fromkeys(["d_similarity", "g_similarity"], config.similarity_weight),
            **dict.fromkeys(["g_damsm_word", "g_damsm_sentence"], config.damsm_weight),
            "g_kl": config.kl_weight,
        }

    def judged(self, images: list[Tensor]) -> list[Tensor]:
        """What each discriminator is given."""
        return images[:-1] + self.backbone(images[-1]) if self.backbone else images

    def generate(self, text: Text, noise: Tensor) -> Generated:
        """The backbone is frozen, so one pass through it serves both updates and the DAMSM loss."""
        with weights_cast_together(self.generator):
            generated = super().generate(text, noise)
        return generated._replace(images=self.judged(generated.images))

    def discriminator_loss(self, batch: Batch, text: Text, fakes: list[Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
        verdicts, reals = [], self.judged(pyramid(batch.pixels, self.config.stages))
        sentences, mismatched = text.sentence.repeat(3, 1), batch.mismatched
        for stage, real_images, fake_images in zip(self.stages, reals, fakes, strict=True):
            real, fake = side_by_side(stage.trunk, torch.cat([real_images.type_as(fake_images), fake_images]), 2).chunk(
                2
            )
            with weights_cast_together(*(head for head in stage.children() if head is not stage.trunk)):
                verdicts.append(stage.judge(torch.cat([real, real.roll(1, 0), fake]), sentences, batches=3))
        terms = _summed_over_stages(partial(discriminator_terms, mismatched=mismatched), verdicts, kinds=3)
        terms["real_output"], _, terms["fake_output"] = verdicts[-1].realness.detach().sigmoid().view(3, -1).mean(dim=1)
        return weighted_sum(terms, self.weights), terms

    def generator_loss(self, batch: Batch, text: Text, generated: Generated) -> tuple[Tensor, dict[str, Tensor]]:
        pairs = zip(self.stages, generated.images, strict=True)
        with weights_cast_together(self.discriminators):
            verdicts = [stage.judge(stage(images), text.sentence) for stage, images in pairs]
        terms = _summed_over_stages(generator_terms, verdicts)
        terms["g_kl"] = kl_loss(*generated.extras)
        if self.image_encoder and self.weights["g_damsm_word"]:
            with weights_cast_together(self.image_encoder):
                maps = generated.images if self.backbone else self.image_encoder.backbone(generated.images[-1])
                image, groups = self.image_encoder.project(maps), batch.groups
            terms["g_damsm_word"] = matching_loss(word_scores(image.regions, text.words, text.word_weights), groups)
            terms["g_damsm_sentence"] = matching_loss(sentence_scores(image.whole, text.sentence), groups)
        return weighted_sum(terms, self.weights), terms

    def initialise(self) -> None:
        super().initialise()
        if self.config.text_first:
            self.generator.start_with_text()

    def initialise_layer(self, module: nn.Module) -> None:
        """`apply` visits children first, so a modulation adjusts layers that are already orthogonal."""
        if isinstance(module, nn.Conv2d | nn.Linear):
            nn.init.orthogonal_(module.weight)
            if module.bias is not None:
                nn.init.zeros_(module.bias)
        elif isinstance(module, Modulation):
            module.start_near_identity()


def _summed_over_stages(
    terms_of: Callable[..., dict[str, Tensor]], verdicts: list[Verdict], kinds: int = 1
) -> dict[str, Tensor]:
    """Each verdict holds that many `kinds` of batch. Stages of one shape are stacked, and so share their kernels."""
    summed = []
    for _, group in itertools.groupby(verdicts, lambda verdict: (verdict.realness.shape, verdict.similarity is None)):
        alike = list(group)
        columns = [
            [None] * kinds if column[0] is None else torch.stack(column, dim=1).float().chunk(kinds)
            for column in zip(*alike, strict=True)
        ]
        means = terms_of(*map(Verdict._make, zip(*columns, strict=True)))
        summed.append({name: len(alike) * mean for name, mean in means.items()})
    return summed_by_name(summed)
