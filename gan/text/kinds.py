"""The text encoders by name. Imports no torch until one is built."""

from typing import TYPE_CHECKING, Any

from t2igan.gan.errors import ModelError
from t2igan.gan.files import weights
from t2igan.gan.files.bundle import under
from t2igan.gan.plugins import Registry
from t2igan.gan.text import tokenizer_files
from t2igan.gan.text.damsm.config import BACKBONES, DamsmConfig

if TYPE_CHECKING:
    from torch import Tensor

    from t2igan.gan.text.damsm.image import ImageEncoder
    from t2igan.gan.text.encoder import TextEncoder


class TextEncoderKind:
    """All that the rest of the program knows about one value of `encoder.kind`."""

    has_words = True  # Whether it gives a feature for each word.
    takes_vectors = False  # Whether it reads the shards' precomputed vectors in place of their captions.
    is_pair = False  # Whether it is trained beside an image encoder and kept in the run, as only DAMSM is.

    def pretrained_networks(self, settings: dict[str, Any]) -> list[str]:
        """What it loads from the model hub. `settings` are the [encoder] table's, or a stored DAMSM's."""
        return []

    def pretrained(self, vector_size: int | None) -> "TextEncoder":
        """The encoder for a new run, with its weights. `vector_size` is that of the shards' vectors, if any."""
        raise NotImplementedError

    def rebuild(self, description: dict[str, Any]) -> "TextEncoder":
        """The encoder that gave this `description()`. Its weights are then loaded from the snapshot."""
        raise NotImplementedError

    def tokenizer_file(self, encoder: Any) -> dict[str, Any]:
        """For `export`: a tokenizer.json whose padded ids the encoder's `forward` takes."""
        raise ModelError("This model's text encoder has no tokenizer, so it cannot be exported.")

    def image_encoder(self, encoder: Any, state: "dict[str, Tensor]") -> "ImageEncoder | None":
        """The other half of a pair, frozen."""
        return None


class Damsm(TextEncoderKind):
    is_pair = True

    def pretrained_networks(self, settings: dict[str, Any]) -> list[str]:
        return [BACKBONES[settings["backbone"]].weights]

    def rebuild(self, description: dict[str, Any]) -> "TextEncoder":
        from t2igan.gan.text.damsm.lstm import LstmEncoder

        return LstmEncoder(DamsmConfig(**description["config"]), description["vocabulary"])

    def tokenizer_file(self, encoder: Any) -> dict[str, Any]:
        return tokenizer_files.for_words(encoder.vocabulary, encoder.config.max_words)

    def image_encoder(self, encoder: Any, state: "dict[str, Tensor]") -> "ImageEncoder":
        from t2igan.gan.text.damsm.image import ImageEncoder

        image = ImageEncoder(encoder.config, under("backbone", state))
        image.projections.load_state_dict(under("projections", state))
        return image.eval().requires_grad_(False)


class Clip(TextEncoderKind):
    def pretrained_networks(self, settings: dict[str, Any]) -> list[str]:
        return [weights.CLIP]

    def pretrained(self, vector_size: int | None) -> "TextEncoder":
        from t2igan.gan.text.clip import ClipEncoder

        return ClipEncoder.pretrained()

    def rebuild(self, description: dict[str, Any]) -> "TextEncoder":
        from t2igan.gan.text.clip import ClipEncoder

        return ClipEncoder()

    def tokenizer_file(self, encoder: Any) -> dict[str, Any]:
        return tokenizer_files.for_clip(encoder.tokenizer)


class Vectors(TextEncoderKind):
    has_words, takes_vectors = False, True

    def pretrained(self, vector_size: int | None) -> "TextEncoder":
        return self.rebuild({"size": vector_size})

    def rebuild(self, description: dict[str, Any]) -> "TextEncoder":
        from t2igan.gan.text.vectors import VectorEncoder

        return VectorEncoder(description["size"])


TEXT_ENCODERS = Registry[TextEncoderKind]("text encoder", {"damsm": Damsm(), "clip": Clip(), "vectors": Vectors()})


def register_text_encoder(name: str, kind: TextEncoderKind) -> None:
    """Makes `name` a value of `encoder.kind`."""
    TEXT_ENCODERS.add(name, kind)
