from typing import TYPE_CHECKING

from t2igan.gan.config import GanConfig
from t2igan.gan.files import weights
from t2igan.gan.models.fast.settings import FastSettings

if TYPE_CHECKING:
    from t2igan.gan.generator import Generator
    from t2igan.gan.task import GanTask
    from t2igan.gan.text.encoder import TextEncoder
    from t2igan.gan.text.pair import Encoders


class FastConfig(FastSettings, GanConfig):
    @property
    def needs_words(self) -> bool:
        return True

    @property
    def learns_without_captions(self) -> bool:
        return True

    @property
    def pretrained_networks(self) -> list[str]:
        return [weights.DINO, weights.RESNET18]

    def build_generator(self, text: "TextEncoder") -> "Generator":
        from t2igan.gan.models.fast.generator import FastGenerator

        return FastGenerator(self, text.size)

    def build_task(self, encoders: "Encoders", classes: int) -> "GanTask":
        from t2igan.gan.models.fast.task import FastTask

        return FastTask(self, encoders)
