"""MS-GAN's full objective, eq. 7."""

from torch import Tensor, nn

from gan.damsm.losses import matching_loss, sentence_scores, word_scores
from gan.generator import Generated
from gan.layers import kl_loss, pyramid
from gan.msgan.config import MsganConfig
from gan.msgan.discriminator import Discriminator
from gan.msgan.generator import Modulation
from gan.msgan.losses import discriminator_terms, generator_terms
from gan.task import Batch, GanTask, summed_by_name, weighted_sum
from gan.text.encoder import Text
from gan.text.encoders import Encoders


class MsganTask(GanTask):
    def __init__(self, config: MsganConfig, encoders: Encoders) -> None:
        self.stages = [Discriminator(config, size, encoders.text.size) for size in config.sizes]
        super().__init__(config, encoders, nn.ModuleList(self.stages))
        self.image_encoder = encoders.image_encoder() if config.damsm_weight else None
        if self.image_encoder:
            self.frozen.append(self.image_encoder)
        self.weights = {
            **dict.fromkeys(["d_unconditional", "d_conditional", "g_unconditional", "g_conditional"], 1.0),
            **dict.fromkeys(["d_similarity", "g_similarity"], config.similarity_weight),
            **dict.fromkeys(["g_damsm_word", "g_damsm_sentence"], config.damsm_weight),
            "g_kl": config.kl_weight,
        }

    def discriminator_loss(self, batch: Batch, text: Text, fakes: list[Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
        stages = []
        for stage, real_images, fake_images in zip(self.stages, pyramid(batch.pixels, len(fakes)), fakes, strict=True):
            features = stage(real_images)
            real, wrong = stage.judge(features, text.sentence), stage.judge(features.roll(1, 0), text.sentence)
            fake = stage.judge(stage(fake_images), text.sentence)
            stages.append(discriminator_terms(real, wrong, fake, batch.mismatched))
        outputs = {"real_output": real.realness.sigmoid().mean(), "fake_output": fake.realness.sigmoid().mean()}
        terms = summed_by_name(stages) | outputs
        return weighted_sum(terms, self.weights), terms

    def generator_loss(self, batch: Batch, text: Text, generated: Generated) -> tuple[Tensor, dict[str, Tensor]]:
        pairs = zip(self.stages, generated.images, strict=True)
        terms = summed_by_name([generator_terms(stage.judge(stage(images), text.sentence)) for stage, images in pairs])
        terms["g_kl"] = kl_loss(generated.mean, generated.log_variance)
        if self.image_encoder:
            image, groups = self.image_encoder(generated.images[-1]), batch.groups
            terms["g_damsm_word"] = matching_loss(word_scores(image.regions, text.words, text.word_weights), groups)
            terms["g_damsm_sentence"] = matching_loss(sentence_scores(image.whole, text.sentence), groups)
        return weighted_sum(terms, self.weights), terms

    def initialise_layer(self, module: nn.Module) -> None:
        """`apply` visits children first, so a modulation adjusts layers that are already orthogonal."""
        if isinstance(module, nn.Conv2d | nn.Linear):
            nn.init.orthogonal_(module.weight)
            if module.bias is not None:
                nn.init.zeros_(module.bias)
        elif isinstance(module, Modulation):
            module.start_near_identity()
