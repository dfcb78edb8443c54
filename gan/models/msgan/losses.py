"""MS-GAN's adversarial losses, for one stage. On a logit x, -log D is softplus(-x) and -log(1 - D) is softplus(x)."""

from torch import Tensor
from torch.nn.functional import relu, softplus

from t2igan.gan.models.msgan.discriminator import Verdict
from t2igan.gan.nn.layers import in_float32, masked_mean


@in_float32
def discriminator_terms(real: Verdict, wrong: Verdict, fake: Verdict, mismatched: Tensor) -> dict[str, Tensor]:
    """Eq. 3, 4 and 6. As in AttnGAN, the two real terms weigh a half each, and the three others a third."""
    terms = {
        "d_unconditional": softplus(-real.realness).mean() / 2 + softplus(fake.realness).mean() / 3,
        "d_conditional": softplus(-real.match).mean() / 2
        + (softplus(fake.match).mean() + masked_mean(softplus(wrong.match), mismatched)) / 3,
    }
    if real.similarity is not None and wrong.similarity is not None and fake.similarity is not None:
        terms["d_similarity"] = (
            relu(1 - real.similarity).mean()
            + (masked_mean(relu(1 + wrong.similarity), mismatched) + relu(1 + fake.similarity).mean()) / 2
        )
    return terms


@in_float32
def generator_terms(fake: Verdict) -> dict[str, Tensor]:
    """Eq. 3, 4 and 6."""
    terms = {"g_unconditional": softplus(-fake.realness).mean(), "g_conditional": softplus(-fake.match).mean()}
    if fake.similarity is not None:
        terms["g_similarity"] = -fake.similarity.mean()
    return terms
