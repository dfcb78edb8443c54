"""PPAN's losses. The adversarial ones are for one scale."""

import torch
from torch import Tensor
from torch.nn import functional as F

from t2igan.gan.models.ppan.discriminator import Verdict
from t2igan.gan.nn.layers import in_float32, masked_mean


@in_float32
def discriminator_terms(
    real: Verdict, wrong: Verdict, fake: Verdict, mismatched: Tensor, labels: Tensor
) -> dict[str, Tensor]:
    """Eq. 6, 7 and 8. `wrong` is the real batch rolled by one: fake for the pair head, real for the local one."""
    terms = {
        "d_pair": (real.pair - 1).square().mean()
        + masked_mean(wrong.pair.square(), mismatched)
        + fake.pair.square().mean(),
        "d_local": (real.local - 1).square().mean() + (wrong.local - 1).square().mean() + fake.local.square().mean(),
    }
    if real.classes is not None and wrong.classes is not None and fake.classes is not None:
        terms["d_class"] = (
            class_loss(real.classes, labels)
            + class_loss(wrong.classes, labels.roll(1))
            + class_loss(fake.classes, labels)
        )
    return terms


@in_float32
def generator_terms(fake: Verdict, labels: Tensor) -> dict[str, Tensor]:
    """Eq. 6 and 7 with the target 1, and eq. 8."""
    terms = {"g_pair": (fake.pair - 1).square().mean(), "g_local": (fake.local - 1).square().mean()}
    if fake.classes is not None:
        terms["g_class"] = class_loss(fake.classes, labels)
    return terms


def class_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """One term of eq. 8: binary cross-entropy against one-hot labels, averaged over classes."""
    one_hot = (labels[:, None] == torch.arange(logits.shape[1], device=labels.device)).float()
    return masked_mean(F.binary_cross_entropy_with_logits(logits, one_hot, reduction="none").mean(dim=1), labels >= 0)


@in_float32
def with_contrast_held(images: Tensor) -> Tensor:
    """The same values, but with no gradient toward scaling the whole batch.

    The discriminators' BatchNorm hides that scale from them, so nothing would stop eq. 5 from fading images to grey.
    """
    scale = images.square().mean().sqrt()
    return images * (scale.detach() / scale)


@in_float32
def perceptual_loss(real_features: Tensor, fake_features: Tensor) -> Tensor:
    """Eq. 5, averaged over channels too."""
    return F.mse_loss(fake_features, real_features)
