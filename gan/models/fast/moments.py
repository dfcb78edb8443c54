"""Draws the mean and covariance of generated images' features to those of real images.

The discriminators see patches, and normalise each batch. So they miss a picture without its subject, and a kind of
picture that is never drawn.
"""

import torch
from torch import Tensor, nn

from t2igan.gan.nn.layers import in_float32

DIRECTIONS = 96
# The share of a running mean and covariance that one batch replaces. Real images do not change, so theirs can be slow.
REAL_SHARES, FAKE_SHARES = (0.01, 0.01), (0.25, 0.06)


def half_whitening(centred: Tensor, size: int) -> Tensor:
    """[columns, size]: the rows' principal directions, scaled for a mean square of 1, and spreads half evened out."""
    variances, directions = (x[..., -size:] for x in torch.linalg.eigh(centred.T @ centred))
    # The floor is for a set with few distinct rows, whose other directions have no variance.
    basis = directions / (variances + variances.mean() / 100 + 1e-6) ** 0.25
    return basis / (centred @ basis).square().mean().sqrt().clamp(min=0.01)


class RunningGaussian(nn.Module):
    mean: Tensor
    covariance: Tensor

    def __init__(self, size: int, shares: tuple[float, float]) -> None:
        super().__init__()
        self.shares = shares
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("covariance", torch.eye(size))

    @torch.no_grad()
    def follow(self, rows: Tensor) -> None:
        rows = torch.where(rows.isfinite(), rows, self.mean)  # One overflow must not spoil every later step.
        self.mean.lerp_(rows.mean(dim=0), self.shares[0])
        centred = rows - self.mean
        self.covariance.lerp_(centred.T @ centred / len(rows), self.shares[1])


class Moments(nn.Module):
    centre: Tensor
    basis: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        size = min(channels, DIRECTIONS)
        self.register_buffer("centre", torch.zeros(channels))
        self.register_buffer("basis", torch.eye(channels, size))
        self.real, self.fake = RunningGaussian(size, REAL_SHARES), RunningGaussian(size, FAKE_SHARES)

    def fit(self, reals: Tensor) -> None:
        reals = reals.cpu().double()
        centred = reals - reals.mean(dim=0)
        basis = half_whitening(centred, self.basis.shape[1])
        self.centre.copy_(reals.mean(dim=0))
        self.basis.copy_(basis)
        for gaussian in self.real, self.fake:
            gaussian.mean.zero_()
            gaussian.covariance.copy_(basis.T @ centred.T @ centred @ basis / len(reals))

    @in_float32
    def forward(self, reals: Tensor, fakes: Tensor) -> Tensor:
        """How far each generated image must move for the two Gaussians to agree, as a root mean square.

        That is the Fréchet distance's gradient to first order, which needs no matrix root.
        """
        reals, fakes = ((rows - self.centre) @ self.basis for rows in (reals, fakes))
        real, fake = self.real, self.fake
        real.follow(reals)
        fake.follow(fakes)
        variances = real.covariance.diagonal() + fake.covariance.diagonal() + 1e-3
        stretch = 2 * (fake.covariance - real.covariance) / (variances + variances[:, None])
        excess = fake.mean - real.mean + (fakes.detach() - fake.mean) @ stretch
        return ((excess + fakes - fakes.detach()).square().mean() + 1e-8).sqrt()
