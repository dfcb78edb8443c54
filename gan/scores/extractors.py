"""The networks that turn uint8 images [batch, 3, height, width] into features to score."""

import io
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from t2igan.gan.errors import ModelError
from t2igan.gan.files import weights
from t2igan.gan.files.torch_files import load_state
from t2igan.gan.nn.backbones import pretrained
from t2igan.gan.nn.layers import freeze, resize
from t2igan.gan.scores.extractor_files import ExtractorName


class TorchvisionInception(nn.Module):
    """torchvision's ImageNet weights, fed as in the evaluation code of DM-GAN, DF-GAN and GALIP."""

    def __init__(self) -> None:
        super().__init__()
        self.network: Any = freeze(pretrained(weights.INCEPTION))

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        mean = torch.tensor([0.485, 0.456, 0.406], device=pixels.device).view(3, 1, 1)
        deviation = torch.tensor([0.229, 0.224, 0.225], device=pixels.device).view(3, 1, 1)
        # Odd for images in [0, 1], but the published tables depend on it.
        images = resize(pixels / 255, 299) * (deviation / 0.5) + (mean - 0.5) / 0.5
        features = self.network.forward_features(images).mean(dim=(2, 3))
        return features, self.network.fc(features)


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

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        return self.network(pixels)


def build_extractor(name: ExtractorName, file: Path) -> nn.Module:
    """Either gives the 2048 pooled features, and the class logits."""
    return TorchvisionInception() if name == "torchvision" else StandardInception(file)


class ClipImageEncoder(nn.Module):
    """The image tower that goes with `gan.text.clip`."""

    def __init__(self) -> None:
        import open_clip

        super().__init__()
        self.tower = open_clip.create_model("ViT-B-32-quickgelu", str(weights.hub_file(weights.CLIP))).visual
        self.register_buffer("mean", 255 * torch.tensor(open_clip.OPENAI_DATASET_MEAN).view(3, 1, 1))
        self.register_buffer("deviation", 255 * torch.tensor(open_clip.OPENAI_DATASET_STD).view(3, 1, 1))
        self.eval().requires_grad_(False)

    def forward(self, pixels: Tensor) -> Tensor:
        images = F.interpolate(pixels.float(), (224, 224), mode="bicubic", antialias=True).clamp(0, 255)
        return self.tower((images - self.get_buffer("mean")) / self.get_buffer("deviation"))
