"""A model as the registry knows it: its settings, what it needs, and how to build it."""

from typing import TYPE_CHECKING

from t2igan.gan.settings import GanSettings

if TYPE_CHECKING:
    from t2igan.gan.generator import Generator
    from t2igan.gan.task import GanTask
    from t2igan.gan.text.encoder import TextEncoder
    from t2igan.gan.text.pair import Encoders


class GanConfig(GanSettings):
    @property
    def needs_words(self) -> bool:
        return False

    @property
    def needs_image_encoder(self) -> bool:
        return False

    @property
    def learns_without_captions(self) -> bool:
        """From CLIP's vectors of the images."""
        return False

    @property
    def pretrained_networks(self) -> list[str]:
        """What training loads from the model hub, apart from the encoders' needs."""
        return []

    def build_generator(self, text: "TextEncoder") -> "Generator":
        raise NotImplementedError

    def build_task(self, encoders: "Encoders", classes: int) -> "GanTask":
        raise NotImplementedError
