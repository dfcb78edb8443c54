"""The buffers that training changes, such as spectral normalisation's vectors."""

import torch
from torch import Tensor, distributed

from t2igan.gan.task import Task


class Buffers:
    """Each update starts from the same values in every group, and leaves those of the run's first group."""

    def __init__(self, task: Task) -> None:
        # By place, because a module may assign a new tensor to a buffer's name.
        self._places = {
            f"{network}.buffers.{path}{'.' * bool(path)}{name}": (module, name)
            for network, trainable in task.networks.items()
            for path, module in trainable.module.named_modules()
            if getattr(module, "track_running_stats", True)
            for name, _ in module.named_buffers(recurse=False)
            if name not in module._non_persistent_buffers_set
        }

    def named(self) -> dict[str, Tensor]:
        return {key: getattr(module, name) for key, (module, name) in self._places.items()}

    def copy(self) -> dict[str, Tensor]:
        return {key: buffer.clone() for key, buffer in self.named().items()}

    def restore(self, values: dict[str, Tensor]) -> None:
        for key, buffer in self.named().items():
            if key in values:
                buffer.data.copy_(values[key])  # Unseen by autograd, which would refuse BatchNorm's backward.

    def take_the_leaders(self) -> None:
        if buffers := list(self.named().values()):
            flat = torch.cat([buffer.flatten().double() for buffer in buffers])
            distributed.broadcast(flat, src=0)
            for buffer, part in zip(buffers, flat.split([buffer.numel() for buffer in buffers]), strict=True):
                buffer.data.copy_(part.view(buffer.shape))
