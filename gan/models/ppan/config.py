from typing import TYPE_CHECKING

from t2igan.gan.config import GanConfig
from t2igan.gan.files import weights
from t2igan.gan.models.ppan.settings import PpanSettings

if TYPE_CHECKING:
    from t2igan.gan.generator import Generator
    from t2igan.gan.task import GanTask
    from t2igan.gan.text.encoder import TextEncoder
    from t2igan.gan.text.pair import Encoders


class PpanConfig(PpanSettings, GanConfig):
    @property
    def pretrained_networks(self) -> list[str]:
        return [weights.VGG16] if self.perceptual_weight else []

    def build_generator(self, text: "TextEncoder") -> "Generator":
        from t2igan.gan.models.ppan.generator import PpanGenerator

        return PpanGenerator(self, text.size)

    def build_task(self, encoders: "Encoders", classes: int) -> "GanTask":
        from t2igan.gan.models.ppan.task import PpanTask

        return PpanTask(self, encoders, classes)
