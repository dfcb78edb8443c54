"""The DAMSM loss: AttnGAN (Xu et al., 2018), eq. 7 to 14."""

import torch
from torch import Tensor
from torch.nn import functional as F

from t2igan.gan.nn.layers import in_float32

REGION_SHARPNESS, WORD_SHARPNESS, MATCH_SHARPNESS = 4.0, 5.0, 10.0  # γ₁, γ₂, γ₃


@in_float32
def sentence_scores(whole: Tensor, sentence: Tensor) -> Tensor:
    """[images, captions]: the cosine of each pair."""
    return F.normalize(whole, dim=-1) @ F.normalize(sentence, dim=-1).T


@in_float32
def word_scores(regions: Tensor, words: Tensor, word_weights: Tensor) -> Tensor:
    """[images, captions]: eq. 7 to 10, for all pairs at once. As in AttnGAN's code, without eq. 10's 1/γ₂."""
    padding = word_weights.log()  # [captions, words]; -inf on padding
    similarity = torch.einsum("cwd,ird->icwr", words, regions)
    attention = (REGION_SHARPNESS * (similarity + padding[..., None]).softmax(dim=2)).softmax(dim=3)
    context = torch.einsum("icwr,ird->icwd", attention, regions)
    relevance = (context * F.normalize(words, dim=-1)).sum(dim=-1) / context.norm(dim=-1).clamp(min=1e-8)
    return (WORD_SHARPNESS * relevance + padding).logsumexp(dim=2)


@in_float32
def matching_loss(scores: Tensor, groups: Tensor) -> Tensor:
    """Eq. 11 to 13: each image picks its caption, and each caption its image. Pairs of one group are no negatives."""
    own = torch.eye(len(groups), dtype=torch.bool, device=groups.device)
    logits = (MATCH_SHARPNESS * scores).masked_fill((groups[:, None] == groups) & ~own, -torch.inf)
    return -(logits.log_softmax(dim=1).diagonal() + logits.log_softmax(dim=0).diagonal()).mean()
