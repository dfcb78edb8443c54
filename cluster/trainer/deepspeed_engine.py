"""Every use of DeepSpeed. tests/cluster/test_deepspeed.py holds what this file assumes of it.

An engine serves for backward and step alone, and forward passes go straight through the modules. Through `engine(x)`,
the generator's update would leave gradients in the discriminators' ZeRO buffers.
"""

from typing import Any

import torch
from torch import Tensor, nn

BUCKET_ELEMENTS = 2**24
_TYPE_NAMES = {torch.float32: "fp32", torch.bfloat16: "bf16", torch.float16: "fp16"}


class DeepSpeedEngine:
    """At ZeRO 0 the caller averages the gradients: DeepSpeed would start on that only after the whole backward."""

    def __init__(
        self, module: nn.Module, optimizer: torch.optim.Optimizer, zero_stage: int, passes: int, wire: torch.dtype
    ) -> None:
        import deepspeed  # It chooses its accelerator on import, which must follow `Ranks.join`.

        # We use none of its compiled operators. Each start would spend seconds probing for them, and compile one.
        deepspeed.ops.__compatible_ops__ = {}
        self._zero = deepspeed.utils
        self._engine, *_ = deepspeed.initialize(
            # DeepSpeed hooks its model's forward, and the compiler would start anew at each change of its counters.
            model=nn.ModuleList([module]),
            optimizer=optimizer,
            config=_config(zero_stage, passes, wire, next(module.parameters()).is_cuda),
        )
        self._engine.enable_backward_allreduce = zero_stage > 0

    @property
    def is_last_pass(self) -> bool:
        return bool(self._engine.is_gradient_accumulation_boundary())

    def backward(self, loss: Tensor) -> None:
        """Divides by the number of passes."""
        self._engine.backward(loss)

    def end_pass(self) -> None:
        """After the last one, runs the optimizer and drops the gradients. ZeRO leaves it out on an overflow."""
        self._engine.step()

    def gather_state(self, parameter: nn.Parameter, key: str) -> Tensor:
        """Under ZeRO, the whole of a parameter's optimizer state. All ranks call it."""
        return self._zero.safe_get_full_optimizer_state(parameter, key)

    def scatter_state(self, parameter: nn.Parameter, key: str, whole: Tensor) -> None:
        self._zero.safe_set_full_optimizer_state(parameter, whole, key)

    def scatter_weight(self, parameter: nn.Parameter) -> None:
        """ZeRO steps a copy of its share of the weights, which must follow when they are loaded."""
        self._zero.safe_set_full_fp32_param(parameter, parameter.detach())


def _config(zero_stage: int, passes: int, wire: torch.dtype, on_gpu: bool) -> dict[str, Any]:
    return {
        "train_micro_batch_size_per_gpu": 1,  # Only DeepSpeed's own reports use it.
        "gradient_accumulation_steps": passes,
        "gradient_clipping": 0.0,  # The default is 1.
        "communication_data_type": _TYPE_NAMES[wire],
        "zero_optimization": {
            "stage": zero_stage,
            "overlap_comm": on_gpu and zero_stage > 0,
            "reduce_bucket_size": BUCKET_ELEMENTS,  # The defaults take 2 GB.
            "allgather_bucket_size": BUCKET_ELEMENTS,
        },
        "zero_allow_untested_optimizer": True,
        "timers": {"throughput": {"enabled": False}},  # They wait for the device.
    }
