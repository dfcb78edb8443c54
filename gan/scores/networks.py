"""The built-in judges. Each takes uint8 pixels [batch, 3, height, width] and their captions."""

import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from t2igan.gan.errors import ModelError
from t2igan.gan.files import weights
from t2igan.gan.files.torch_files import load_state
from t2igan.gan.nn.frozen import freeze
from t2igan.gan.nn.layers import resize
from t2igan.gan.scores.judges import DINOV2_WEIGHTS

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # Means and deviations.
DINOV2_SIDE = 112
SIGLIP_TOKENS, SIGLIP_END = 64, 1  # Its end mark also pads.


def _by_channel(values: Sequence[float]) -> nn.Parameter:
    return nn.Parameter(torch.tensor(values).view(3, 1, 1), requires_grad=False)


def _from_timm(repository: str, file: Path, **options: Any) -> Any:
    import timm  # Slow to import, and the standard extractor does without.

    name, overlay = repository.removeprefix("timm/"), {"file": str(file)}
    return timm.create_model(name, pretrained=True, pretrained_cfg_overlay=overlay, **options)


class TorchvisionInception(nn.Module):
    """torchvision's ImageNet weights, fed as in the evaluation code of DF-GAN and GALIP."""

    def __init__(self, file: Path) -> None:
        super().__init__()
        self.network = freeze(_from_timm(weights.INCEPTION, file))
        self.mean, self.deviation = map(_by_channel, IMAGENET)

    def forward(self, pixels: Tensor, _: Sequence[str] = ()) -> dict[str, Tensor]:
        # Odd for images in [0, 1], but the published tables depend on it.
        images = resize(pixels / 255, 299) * (self.deviation / 0.5) + (self.mean - 0.5) / 0.5
        features = self.network.forward_features(images).mean(dim=(2, 3))
        return {"inception": features, "logits": self.network.fc(features)}


class StandardInception(nn.Module):
    """TensorFlow's 2015 Inception, as torch-fidelity runs it."""

    def __init__(self, file: Path) -> None:
        from torch_fidelity.feature_extractor_inceptionv3 import FeatureExtractorInceptionV3

        super().__init__()
        # torch-fidelity would unpickle the file without limits, so it gets a copy that holds only the tensors.
        torch.save(load_state(file), tensors := io.BytesIO())
        tensors.seek(0)
        try:
            network = FeatureExtractorInceptionV3("standard", ["2048", "logits_unbiased"], tensors)
        except RuntimeError:
            raise ModelError(f"{file} does not hold the weights of torch-fidelity's Inception.") from None
        self.network = freeze(network)

    def forward(self, pixels: Tensor, _: Sequence[str] = ()) -> dict[str, Tensor]:
        return dict(zip(("inception", "logits"), self.network(pixels), strict=True))


class Standardised(nn.Module):
    """Pixels to what a vision transformer takes."""

    def __init__(self, side: int, mean: Sequence[float], deviation: Sequence[float]) -> None:
        super().__init__()
        self.side, self.mean, self.deviation = side, _by_channel(mean), _by_channel(deviation)

    def forward(self, pixels: Tensor) -> Tensor:
        images = F.interpolate(pixels / 255, (self.side, self.side), mode="bicubic", antialias=True)
        return (images.clamp(0, 1) - self.mean) / self.deviation


class Dinov2(nn.Module):
    """ViT-S/14's class token. It learned from no labels, so it does not share Inception's blind spots."""

    def __init__(self, file: Path) -> None:
        super().__init__()
        self.standardised = Standardised(DINOV2_SIDE, *IMAGENET)
        self.tower = _from_timm(DINOV2_WEIGHTS, file, img_size=DINOV2_SIDE)

    def forward(self, pixels: Tensor, _: Sequence[str] = ()) -> dict[str, Tensor]:
        return {"dinov2": self.tower(self.standardised(pixels))}


class ClipImage(nn.Module):
    def __init__(self, file: Path) -> None:
        import open_clip

        super().__init__()
        self.standardised = Standardised(224, open_clip.OPENAI_DATASET_MEAN, open_clip.OPENAI_DATASET_STD)
        self.tower = open_clip.create_model("ViT-B-32-quickgelu", str(file)).visual

    def forward(self, pixels: Tensor, _: Sequence[str] = ()) -> dict[str, Tensor]:
        return {"clip_image": self.tower(self.standardised(pixels))}


class ClipText(nn.Module):
    def __init__(self, _file: Path) -> None:
        from t2igan.gan.text.clip import ClipEncoder

        super().__init__()
        self.encoder = ClipEncoder.pretrained()

    def forward(self, pixels: Tensor, captions: Sequence[str]) -> dict[str, Tensor]:
        return {"clip_text": self.encoder(self.encoder.inputs(captions).to(pixels.device)).sentence}


class Siglip(nn.Module):
    """ViT-B/16, both towers. No model here trains with it."""

    def __init__(self, file: Path, tokenizer: Path) -> None:
        import open_clip
        import tokenizers

        super().__init__()
        self.standardised = Standardised(224, [0.5] * 3, [0.5] * 3)
        self.towers = open_clip.create_model("ViT-B-16-SigLIP", str(file))
        self.tokenizer = tokenizers.Tokenizer.from_file(str(tokenizer)).compile()
        self.clean = open_clip.tokenizer.get_clean_fn("canonicalize")

    def forward(self, pixels: Tensor, captions: Sequence[str]) -> dict[str, Tensor]:
        rows = [self.tokenizer.encode(self.clean(caption)).ids[: SIGLIP_TOKENS - 1] for caption in captions]
        tokens = torch.tensor([row + [SIGLIP_END] * (SIGLIP_TOKENS - len(row)) for row in rows], device=pixels.device)
        return {
            "siglip_image": self.towers.encode_image(self.standardised(pixels)),
            "siglip_text": self.towers.encode_text(tokens),
        }
