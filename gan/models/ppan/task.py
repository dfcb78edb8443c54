"""PPAN's full objective, eq. 13 and 14."""

from torch import Tensor, nn

from t2igan.gan.files import weights
from t2igan.gan.generator import Generated
from t2igan.gan.models.ppan.discriminator import Discriminator
from t2igan.gan.models.ppan.generator import PpanGenerator
from t2igan.gan.models.ppan.losses import discriminator_terms, generator_terms, perceptual_loss, with_contrast_held
from t2igan.gan.models.ppan.settings import PpanSettings
from t2igan.gan.nn.backbones import FeatureMaps
from t2igan.gan.nn.layers import kl_loss, pyramid, to_unit_range
from t2igan.gan.task import Batch, GanTask, summed_by_name, weighted_sum
from t2igan.gan.text.encoder import Text
from t2igan.gan.text.pair import Encoders

RELU_2_2 = 1  # Its index among timm's feature maps of VGG16.


class PpanTask(GanTask):
    config: PpanSettings
    generator: PpanGenerator

    def __init__(self, config: PpanSettings, encoders: Encoders, classes: int) -> None:
        self.scales = [Discriminator(config, size, encoders.text.size, classes) for size in config.sizes]
        super().__init__(config, encoders, PpanGenerator(config, encoders.text.size), nn.ModuleList(self.scales))
        self.weights = {
            **dict.fromkeys(["d_pair", "d_local", "g_pair", "g_local"], 1.0),
            "d_class": config.discriminator_class_weight,
            "g_class": config.class_weight,
            "g_perceptual": config.perceptual_weight,
            "g_kl": config.kl_weight,
        }
        self.vgg = FeatureMaps(weights.VGG16, [RELU_2_2]) if config.perceptual_weight else None
        if self.vgg:
            self.frozen.append(self.vgg)

    def discriminator_loss(self, batch: Batch, text: Text, fakes: list[Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
        scales = []
        for scale, real_images, fake_images in zip(self.scales, pyramid(batch.pixels, len(fakes)), fakes, strict=True):
            features, local = scale(real_images)
            real = scale.judge(features, local, text.sentence)
            wrong = scale.judge(features.roll(1, 0), local.roll(1, 0), text.sentence)
            features, local = scale(fake_images)
            fake = scale.judge(features, local, text.sentence)
            scales.append(discriminator_terms(real, wrong, fake, batch.mismatched, batch.labels))
        terms = summed_by_name(scales) | {"real_output": real.local.mean(), "fake_output": fake.local.mean()}
        return weighted_sum(terms, self.weights), terms

    def generator_loss(self, batch: Batch, text: Text, generated: Generated) -> tuple[Tensor, dict[str, Tensor]]:
        scales = []
        for scale, images in zip(self.scales, generated.images, strict=True):
            features, local = scale(images)
            scales.append(generator_terms(scale.judge(features, local, text.sentence), batch.labels))
        terms = summed_by_name(scales) | {"g_kl": kl_loss(*generated.extras)}
        if self.vgg:
            (real,), (fake,) = self.vgg(to_unit_range(batch.pixels)), self.vgg(with_contrast_held(generated.images[-1]))
            terms["g_perceptual"] = perceptual_loss(real, fake)
        return weighted_sum(terms, self.weights), terms

    def initialise(self) -> None:
        super().initialise()
        if self.config.text_first:
            self.generator.start_with_text()

    def initialise_layer(self, module: nn.Module) -> None:
        if isinstance(module, nn.Conv2d | nn.Linear):
            nn.init.normal_(module.weight, std=module.weight[0].numel() ** -0.5 if self.config.rescaled else 0.02)
            if module.bias is not None:
                nn.init.zeros_(module.bias)
