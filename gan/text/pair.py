"""A text encoder together with the image encoder that it was trained with, if any."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

from torch import Tensor

from t2igan.gan.files.bundle import under, with_prefix
from t2igan.gan.text.encoder import TextEncoder
from t2igan.gan.text.kinds import TEXT_ENCODERS

if TYPE_CHECKING:
    from t2igan.gan.text.damsm.image import ImageEncoder


@dataclass(frozen=True)
class Encoders:
    text: TextEncoder
    # Kept as tensors until needed, so that generating neither loads nor downloads the backbone.
    image_state: dict[str, Tensor] = field(default_factory=dict)

    def image_encoder(self) -> "ImageEncoder | None":
        """Frozen. Only DAMSM has one."""
        return TEXT_ENCODERS[self.text.description()["kind"]].image_encoder(self.text, self.image_state)

    def tensors(self) -> dict[str, Tensor]:
        return with_prefix("text", self.text.state_dict()) | with_prefix("image", self.image_state)

    @classmethod
    def restore(cls, description: dict[str, Any], tensors: dict[str, Tensor]) -> Self:
        text = TEXT_ENCODERS[description["kind"]].rebuild(description)
        text.load_state_dict(under("text", tensors))
        return cls(text.eval().requires_grad_(False), under("image", tensors))
