"""Muon (Jordan et al., 2024) for weight matrices, and Adam for the rest.

torch's own takes no convolutions, and cannot skip a step without the host waiting for the device.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

NEWTON_SCHULZ, ITERATIONS = (3.4445, -4.775, 2.0315), 4
MOMENTUM = 0.5  # Low, because a GAN's objective moves.
ADAMS_SIZE = 0.2  # The root mean square of a typical Adam update, which puts both rates on one scale.
MIN_SIDE = 13  # Layers with fewer inputs or outputs, as to and from pixels, have too few directions to even out.


def orthogonalised(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """[count, rows, columns] with the same singular vectors, and all but the tiniest singular values near 1."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT, dtype).mT
    a, b, c = NEWTON_SCHULZ
    x = (matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)).to(dtype)
    for _ in range(ITERATIONS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.float()


class Muon(torch.optim.Optimizer):
    """As with fused Adam, gradients are divided by `grad_scale`, and nothing changes where `found_inf` is set."""

    _step_supports_amp_scaling = True
    grad_scale: Tensor | None = None
    found_inf: Tensor | None = None

    def __init__(
        self, module: nn.Module, betas: tuple[float, float], adam_share: float, dtype: torch.dtype = torch.float32
    ) -> None:
        """Adam's rate is `adam_share` of Muon's. `dtype` is that of the matrix products."""
        by_shape: dict[torch.Size, list[Tensor]] = defaultdict(list)
        others: list[Tensor] = []
        for parameter in module.parameters():
            is_matrix = parameter.ndim > 1 and min(parameter.shape[:2]) >= MIN_SIDE
            (by_shape[parameter.shape] if is_matrix else others).append(parameter)
        groups: list[dict[str, Any]] = [
            {"params": others, "rate_scale": adam_share},
            *({"params": alike} for alike in by_shape.values()),
        ]
        super().__init__(groups, {"lr": 1e-3})
        self.betas, self.dtype = betas, dtype

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        others, *matrices = self.param_groups
        self._step_adam(others["params"], others["lr"])
        for group in matrices:
            self._step_alike(group["params"], group["lr"])

    def _step_alike(self, parameters: list[Any], rate: float) -> None:
        gradients = torch.stack([parameter.grad for parameter in parameters])
        moments = self._kept("exp_avg", parameters)
        before = torch.stack(moments)
        after = before.lerp(gradients if self.grad_scale is None else gradients.div_(self.grad_scale), 1 - MOMENTUM)
        ahead = gradients.lerp_(after, MOMENTUM).flatten(2)  # Nesterov's.
        change = orthogonalised(ahead, self.dtype).reshape(after.shape)
        if self.found_inf is not None:
            skipped = self.found_inf.bool()
            after, change = torch.where(skipped, before, after), change.masked_fill_(skipped, 0)
        torch._foreach_copy_(moments, after.unbind())
        torch._foreach_sub_(parameters, change.unbind(), alpha=rate * ADAMS_SIZE * max(ahead.shape[1:]) ** 0.5)

    def _step_adam(self, parameters: list[Any], rate: float) -> None:
        adam(
            parameters,
            [parameter.grad for parameter in parameters],
            self._kept("exp_avg", parameters),
            self._kept("exp_avg_sq", parameters),
            [],
            self._kept("step", parameters),
            fused=True,
            grad_scale=self.grad_scale,
            found_inf=self.found_inf,
            amsgrad=False,
            beta1=self.betas[0],
            beta2=self.betas[1],
            lr=rate,
            weight_decay=0,
            eps=1e-8,
            maximize=False,
        )

    def _kept(self, key: str, parameters: list[Tensor]) -> list[Tensor]:
        for parameter in parameters:
            if key not in self.state[parameter]:
                self.state[parameter][key] = parameter.new_zeros(()) if key == "step" else torch.zeros_like(parameter)
        return [self.state[parameter][key] for parameter in parameters]
