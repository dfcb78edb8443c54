"""One DeepSpeed engine a network, used for backward and step alone.

Forward passes go straight through the modules. Through `engine(x)`, the generator's update would leave gradients in
the discriminators' ZeRO buffers.
"""

from typing import Any

import deepspeed
import torch
from deepspeed import utils as zero
from torch import Tensor, distributed

from t2igan.cluster.trainer.ranks import Ranks
from t2igan.gan.files.bundle import under, with_prefix
from t2igan.gan.task import Trainable

MOMENTS = ("exp_avg", "exp_avg_sq")
BUCKET_ELEMENTS = 2**24
FIRST_LOSS_SCALE, LOSS_SCALE_PATIENCE = 2.0**14, 2000

deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # It would be compiled at every start.


class Engine:
    """Nothing here waits for the device at ZeRO 0: skipping, clipping and loss scaling are all tensor arithmetic."""

    def __init__(
        self, trainable: Trainable, ranks: Ranks, zero_stage: int = 0, passes: int = 1, scale_loss: bool = False
    ) -> None:
        self.trainable, self.ranks, self.scale_loss = trainable, ranks, scale_loss
        self.parameters = dict(trainable.module.named_parameters())
        # ZeRO flattens all gradients together, so a network that clips some of them stays whole.
        self.sharded = zero_stage > 0 and not trainable.clipped
        self.adam: Any = torch.optim.Adam(self.parameters.values(), trainable.rate(0), trainable.betas, fused=True)
        self.adam.register_step_pre_hook(self._judge_gradients)
        self.deepspeed, *_ = deepspeed.initialize(
            # DeepSpeed hooks its model's forward, and the compiler would start anew at each change of its counters.
            model=torch.nn.ModuleList([trainable.module]),
            optimizer=self.adam,
            config=_config(zero_stage if self.sharded else 0, passes),
        )
        if not self.sharded:
            trainable.module.to(memory_format=torch.channels_last)
            self.deepspeed.enable_backward_allreduce = False  # `step` does it, outside any CUDA graph.

        self.gradient_norm = torch.zeros((), device=ranks.device)
        self.counters = {name: torch.zeros((), device=ranks.device) for name in ("skipped", "streak", "clean")}
        self.counters["loss_scale"] = torch.tensor(FIRST_LOSS_SCALE, device=ranks.device)

    def set_rate(self, epochs: float) -> None:
        self.adam.param_groups[0]["lr"] = self.trainable.rate(epochs)

    def backward(self, loss: Tensor) -> None:
        self.deepspeed.backward(loss * self.counters["loss_scale"] if self.scale_loss else loss)

    def step(self) -> bool:
        """Follows each `backward`, and changes the weights after the last pass. Says whether it was the last."""
        last_pass: bool = self.deepspeed.is_gradient_accumulation_boundary()
        if not self.sharded and self.ranks.count > 1:
            self.deepspeed.allreduce_gradients()
        # On an overflow ZeRO never calls Adam, so the norm stays as it is set here.
        self.gradient_norm = torch.full_like(self.gradient_norm, torch.nan)
        self.deepspeed.step()
        if last_pass:
            self._count(skipped=~self.gradient_norm.isfinite())
        return last_pass

    def _judge_gradients(self, *_: Any) -> None:
        """Runs just before Adam, on gradients that are already averaged over the ranks."""
        scale = self.counters["loss_scale"] if self.scale_loss else 1.0
        norm = _norm(self.adam.param_groups[0]["params"])
        if self.sharded:
            distributed.all_reduce(square := norm.square())
            norm = square.sqrt()
        self.gradient_norm = norm / scale
        # Fused Adam reads these two attributes: it divides by the first, and does nothing if the second is set.
        self.adam.grad_scale = scale if self.scale_loss else None
        self.adam.found_inf = (~norm.isfinite()).float()
        if clipped := self.trainable.clipped:
            torch.nn.utils.clip_grads_with_norm_(clipped, self.trainable.max_norm, _norm(clipped) / scale)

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
        stepped = bool(self.adam.state)
        state = with_prefix("weights", self.parameters) | with_prefix("counters", self.counters)
        state["adam_step"] = next(iter(self.adam.state.values()))["step"] if stepped else torch.zeros(())
        for moment in MOMENTS:
            for name, parameter in self.parameters.items():
                if not stepped:
                    value = torch.zeros_like(parameter)
                elif self.sharded:
                    value = zero.safe_get_full_optimizer_state(parameter, moment)
                else:
                    value = self.adam.state[parameter][moment]
                if self.ranks.leads:  # Elsewhere each gathered tensor is freed at once.
                    state[f"{moment}.{name}"] = value
        return state

    def load(self, state: dict[str, Tensor]) -> None:
        # Adam and ZeRO lay out their state in the first step, so take one with zero gradients.
        for _ in range(self.deepspeed.gradient_accumulation_steps()):
            self.backward(torch.stack([parameter.sum() for parameter in self.parameters.values()]).sum() * 0)
            self.step()
        with torch.no_grad():
            for name, parameter in self.parameters.items():
                parameter.copy_(state[f"weights.{name}"])
                if self.sharded:
                    zero.safe_set_full_fp32_param(parameter, parameter.detach())
                for moment in MOMENTS:
                    if self.sharded:
                        zero.safe_set_full_optimizer_state(parameter, state[f"{moment}.{name}"], moment)
                    else:
                        self.adam.state[parameter][moment].copy_(state[f"{moment}.{name}"])
            for own in self.adam.state.values():
                own["step"].copy_(state["adam_step"])
        for name, value in under("counters", state).items():
            self.counters[name].copy_(value)


def _norm(parameters: list[Any]) -> Tensor:
    return torch.nn.utils.get_total_norm([parameter.grad for parameter in parameters if parameter.grad is not None])


def _config(zero_stage: int, passes: int) -> dict[str, Any]:
    return {
        "train_micro_batch_size_per_gpu": 1,  # Only DeepSpeed's own reports use it.
        "gradient_accumulation_steps": passes,
        "gradient_clipping": 0.0,  # The default is 1.
        "zero_optimization": {
            "stage": zero_stage,
            "reduce_bucket_size": BUCKET_ELEMENTS,  # The defaults take 2 GB.
            "allgather_bucket_size": BUCKET_ELEMENTS,
        },
        "zero_allow_untested_optimizer": True,
        "timers": {"throughput": {"enabled": False}},  # They wait for the device.
    }
