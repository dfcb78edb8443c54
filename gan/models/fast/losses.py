"""The non-saturating loss (Goodfellow et al., 2014) on each patch, with and without the caption."""

from torch import Tensor
from torch.nn.functional import softplus

from t2igan.gan.nn.layers import in_float32, masked_mean
from t2igan.gan.nn.patches import Verdict

SATURATED = 3.0  # Its tanh is within one level of white.


@in_float32
def realness_terms(real: Tensor, fake: Tensor) -> dict[str, Tensor]:
    return {"d_unconditional": softplus(-real).mean() + softplus(fake).mean()}


@in_float32
def discriminator_terms(real: Verdict, wrong: Verdict, fake: Verdict, mismatched: Tensor) -> dict[str, Tensor]:
    """`wrong` is a real image with another's caption (Reed et al., 2016)."""
    return realness_terms(real.realness, fake.realness) | {
        "d_conditional": softplus(-real.realness - real.match).mean()
        + softplus(fake.realness + fake.match).mean()
        + masked_mean(softplus(wrong.realness + wrong.match), mismatched),
    }


@in_float32
def generator_terms(realness: Tensor, match: Tensor | None = None) -> dict[str, Tensor]:
    terms = {"g_unconditional": softplus(-realness).mean()}
    return terms if match is None else terms | {"g_conditional": softplus(-realness - match).mean()}


def saturation(unbounded: Tensor) -> Tensor:
    """No other gradient passes a saturated tanh, so without this a garish patch would stay for good."""
    return (unbounded.abs() - SATURATED).relu().square().mean()
