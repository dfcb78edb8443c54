"""MS-GAN's adversarial losses, for one stage. On a logit x, -log D is softplus(-x) and -log(1 - D) is softplus(x)."""

from torch import Tensor
from torch.nn.functional import relu, softplus

from gan.layers import in_float32, masked_mean
from gan.msgan.discriminator import Verdict


@in_float32
def discriminator_terms(
    real: Verdict, wrong: Verdict, fake: Verdict, mismatched: Tensor, hinge: bool = False
) -> dict[str, Tensor]:
    """Eq. 3, 4 and 6. As in AttnGAN, the two real terms weigh a half each, and the three others a third."""

    def cost(logit: Tensor) -> Tensor:
        return relu(1 + logit) if hinge else softplus(logit)

    terms = {
        "d_unconditional": cost(-real.realness).mean() / 2 + cost(fake.realness).mean() / 3,
        "d_conditional": cost(-real.match).mean() / 2
        + (cost(fake.match).mean() + masked_mean(cost(wrong.match), mismatched)) / 3,
    }
    if real.similarity is not None and wrong.similarity is not None and fake.similarity is not None:
        terms["d_similarity"] = (
            relu(1 - real.similarity).mean()
            + (masked_mean(relu(1 + wrong.similarity), mismatched) + relu(1 + fake.similarity).mean()) / 2
        )
    return terms


@in_float32
def generator_terms(fake: Verdict, hinge: bool = False) -> dict[str, Tensor]:
    """Eq. 3, 4 and 6."""
    logits = {"g_unconditional": fake.realness, "g_conditional": fake.match}
    terms = {name: (-logit if hinge else softplus(-logit)).mean() for name, logit in logits.items()}
    if fake.similarity is not None:
        terms["g_similarity"] = -fake.similarity.mean()
    return terms
