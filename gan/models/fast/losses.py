"""The non-saturating loss (Goodfellow et al., 2014) on each patch, with and without the caption."""

from torch import Tensor
from torch.nn.functional import softplus

from t2igan.gan.nn.layers import in_float32, masked_mean
from t2igan.gan.nn.patches import Verdict


@in_float32
def discriminator_terms(real: Verdict, wrong: Verdict, fake: Verdict, mismatched: Tensor) -> dict[str, Tensor]:
    """`wrong` is a real image with another's caption (Reed et al., 2016)."""
    return {
        "d_unconditional": softplus(-real.realness).mean() + softplus(fake.realness).mean(),
        "d_conditional": softplus(-real.realness - real.match).mean()
        + softplus(fake.realness + fake.match).mean()
        + masked_mean(softplus(wrong.realness + wrong.match), mismatched),
    }


@in_float32
def generator_terms(fake: Verdict) -> dict[str, Tensor]:
    return {
        "g_unconditional": softplus(-fake.realness).mean(),
        "g_conditional": softplus(-fake.realness - fake.match).mean(),
    }
