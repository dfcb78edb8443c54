"""One network's optimizer: backward, averaging over the ranks, the step, and the state of all that."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, distributed

from t2igan.cluster.trainer.buckets import Bucket, Buckets
from t2igan.cluster.trainer.deepspeed_engine import DeepSpeedEngine
from t2igan.cluster.trainer.ranks import Ranks
from t2igan.gan.files.bundle import under, with_prefix
from t2igan.gan.nn.layout import in_fastest_layout
from t2igan.gan.task import Progress, Trainable

FIRST_LOSS_SCALE, LOSS_SCALE_PATIENCE = 2.0**14, 2000


class Engine:
    """Nothing here waits for the device at ZeRO 0: skipping, clipping and loss scaling are all tensor arithmetic."""

    def __init__(
        self,
        trainable: Trainable,
        ranks: Ranks,
        zero_stage: int = 0,
        passes: int = 1,
        scale_loss: bool = False,
        wire: torch.dtype = torch.float32,
        pass_weight: Tensor | None = None,
    ) -> None:
        self.trainable, self.ranks, self.passes, self.scale_loss = trainable, ranks, passes, scale_loss
        self.pass_weight = pass_weight
        self.parameters = {name: p for name, p in trainable.module.named_parameters() if p.requires_grad}
        # ZeRO flattens all gradients together, which suits neither clipping some of them nor an unknown optimizer.
        self.sharded = zero_stage > 0 and not trainable.clipped and not trainable.optimizer
        self.optimizer: Any = (
            trainable.optimizer(trainable.module)
            if trainable.optimizer
            else torch.optim.Adam(self.parameters.values(), betas=trainable.betas, fused=True)
        )
        self.optimizer.register_step_pre_hook(self._judge_gradients)
        self.deepspeed = DeepSpeedEngine(trainable.module, self.optimizer, zero_stage * self.sharded, passes, wire)
        self.buckets = None
        if not self.sharded:
            in_fastest_layout(trainable.module)
            self.buckets = Buckets(list(self.parameters.values()), wire) if ranks.count > 1 else None

        self.gradient_norm = self._not_a_number = torch.full((), torch.nan, device=ranks.device)
        self.counters = {name: torch.zeros((), device=ranks.device) for name in ("skipped", "streak", "clean")}
        self.counters["loss_scale"] = torch.full((), FIRST_LOSS_SCALE, device=ranks.device)

    def set_rate(self, progress: Progress) -> None:
        rate = self.trainable.rate(progress)
        for group in self.optimizer.param_groups:
            group["lr"] = rate * group.get("rate_scale", 1.0)

    def backward(self, loss: Tensor, when_packed: Callable[[Bucket], None] | None = Bucket.send) -> None:
        """With `when_packed=None`, the gradients stay on this rank."""
        if self.pass_weight is not None:
            loss = loss * self.pass_weight
        if self.scale_loss:
            loss = loss * self.counters["loss_scale"]
        if self.buckets and when_packed and self.deepspeed.is_last_pass:
            with self.buckets.filling(when_packed):
                self.deepspeed.backward(loss)
        else:
            self.deepspeed.backward(loss)

    def take_gradients(self) -> dict[str, Tensor]:
        """Removes them from the parameters."""
        gradients = {name: p.grad for name, p in self.parameters.items() if p.grad is not None}
        self.trainable.module.zero_grad()
        return gradients

    def end_pass(self) -> None:
        """Follows each `backward`, and changes the weights after the last pass."""
        if not self.deepspeed.is_last_pass:
            self.deepspeed.end_pass()
            return
        if not self.sharded:
            for parameter in self.parameters.values():
                if parameter.grad is None:  # As under ZeRO, and another rank may have used it.
                    parameter.grad = torch.zeros_like(parameter)
        if self.buckets:
            self.buckets.finish()
        self.gradient_norm = self._not_a_number  # On an overflow ZeRO never calls the optimizer.
        self.deepspeed.end_pass()
        self._count(skipped=_is_not_finite(self.gradient_norm))

    def _judge_gradients(self, *_: Any) -> None:
        """Runs just before the optimizer, on gradients that are already averaged over the ranks."""
        stepped = [parameter for group in self.optimizer.param_groups for parameter in group["params"]]
        scale = self.counters["loss_scale"] if self.scale_loss else None
        norm = _norm(stepped)
        if self.sharded:
            distributed.all_reduce(square := norm.square())
            norm = square.sqrt()
        self.gradient_norm = norm if scale is None else norm / scale
        if clipped := self.trainable.clipped:
            own = _norm(clipped) if scale is None else _norm(clipped) / scale
            torch.nn.utils.clip_grads_with_norm_(clipped, self.trainable.max_norm, own)
        if getattr(self.optimizer, "_step_supports_amp_scaling", False):
            # As for torch's GradScaler: it divides by the first, and does nothing if the second is set.
            self.optimizer.grad_scale, self.optimizer.found_inf = scale, _is_not_finite(norm).float()
        elif _is_not_finite(norm):
            self.optimizer.zero_grad()
        elif scale is not None:
            torch._foreach_div_([parameter.grad for parameter in stepped if parameter.grad is not None], scale)

    def _count(self, skipped: Tensor) -> None:
        counters = self.counters
        counters["skipped"] = counters["skipped"] + skipped
        counters["streak"] = (counters["streak"] + 1) * skipped
        if self.scale_loss:
            clean = (counters["clean"] + 1) * ~skipped
            change = torch.where(skipped, 0.5, torch.where(clean >= LOSS_SCALE_PATIENCE, 2.0, 1.0))
            counters["clean"] = clean % LOSS_SCALE_PATIENCE
            counters["loss_scale"].mul_(change)  # In place, where a CUDA graph reads it.

    def state(self) -> dict[str, Tensor]:
        """Whole tensors by parameter name, so that it loads at any worker count and ZeRO stage. All ranks call it."""
        state: dict[str, Tensor] = with_prefix("weights", dict(self.trainable.module.named_parameters()))
        state |= with_prefix("counters", self.counters)
        for name, parameter in self.parameters.items():
            for key, value in self._optimizer_state(parameter).items():
                if self.sharded and key != "step":
                    value = self.deepspeed.gather_state(parameter, key)
                if self.ranks.leads:  # Elsewhere each gathered tensor is freed at once.
                    state[_stored_name(key, name)] = torch.as_tensor(value)
        return state

    def load(self, state: dict[str, Tensor]) -> None:
        if any(not name.startswith(("weights.", "counters.", "buffers.")) for name in state):
            self._lay_out_state()
        self.load_weights(under("weights", state))
        for name, parameter in self.parameters.items():
            own = self._optimizer_state(parameter)
            for key, value in own.items():
                stored = state[_stored_name(key, name)]
                if self.sharded and key != "step":
                    self.deepspeed.scatter_state(parameter, key, stored)
                elif isinstance(value, Tensor):
                    value.copy_(stored)
                else:
                    own[key] = stored.item()
        if self.sharded and "adam_step" in state:
            for own in self.optimizer.state.values():
                own["step"].copy_(state["adam_step"])
        for name, value in under("counters", state).items():
            self.counters[name].copy_(value)

    @torch.no_grad()
    def load_weights(self, weights: dict[str, Tensor]) -> None:
        for name, parameter in self.trainable.module.named_parameters():
            parameter.copy_(weights[name])
            if self.sharded and parameter.requires_grad:
                self.deepspeed.scatter_weight(parameter)

    def _optimizer_state(self, parameter: Tensor) -> dict[str, Any]:
        """Under ZeRO, that of this rank's share of the flattened parameters."""
        states = self.optimizer.state
        return next(iter(states.values()), {}) if self.sharded else states.get(parameter, {})

    def _lay_out_state(self) -> None:
        """Optimizers and ZeRO do that in the first step, so take one with zero gradients."""
        for _ in range(self.passes):
            self.backward(torch.stack([parameter.sum() for parameter in self.parameters.values()]).sum() * 0)
            self.end_pass()


def _stored_name(key: str, parameter: str) -> str:
    return "adam_step" if key == "step" else f"{key}.{parameter}"  # All parameters step together.


def _is_not_finite(norm: Tensor) -> Tensor:
    return ~(norm < torch.inf)  # `isfinite` takes four kernels.


def _norm(parameters: list[Any]) -> Tensor:
    return torch.nn.utils.get_total_norm([parameter.grad for parameter in parameters if parameter.grad is not None])
