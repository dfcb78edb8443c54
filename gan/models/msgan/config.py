from typing import TYPE_CHECKING

from t2igan.gan.config import GanConfig
from t2igan.gan.models.msgan.settings import MsganSettings

if TYPE_CHECKING:
    from t2igan.gan.generator import Generator
    from t2igan.gan.task import GanTask
    from t2igan.gan.text.encoder import TextEncoder
    from t2igan.gan.text.pair import Encoders


class MsganConfig(MsganSettings, GanConfig):
    @property
    def needs_image_encoder(self) -> bool:
        return self.feature_discriminators

    @property
    def needs_words(self) -> bool:
        return True

    def build_generator(self, text: "TextEncoder") -> "Generator":
        from t2igan.gan.models.msgan.generator import MsganGenerator

        return MsganGenerator(self, text.size)

    def build_task(self, encoders: "Encoders", classes: int) -> "GanTask":
        from t2igan.gan.models.msgan.task import MsganTask

        return MsganTask(self, encoders)
