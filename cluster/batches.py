"""From the shards' batches to the models'."""

import numpy as np
import torch
from torch import Tensor

from t2igan.gan.nn.layout import bears_channels_last
from t2igan.gan.task import Batch, Task
from t2igan.shards import stream


def to_device(values: np.ndarray | Tensor, device: torch.device) -> Tensor:
    tensor = torch.as_tensor(values)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" and tensor.is_cpu else tensor


def pixels_on(device: torch.device, images: np.ndarray) -> Tensor:
    """Rows of RGB pixels are already channels_last, so this only renames the axes."""
    return to_device(images, device).permute(0, 3, 1, 2)


def model_batch(batch: stream.Batch, task: Task, device: torch.device) -> Batch:
    pixels = pixels_on(device, batch.images)
    pixels = pixels if bears_channels_last(task) else pixels.contiguous()
    if any(batch.captions) or batch.vectors is not None:
        text = task.text_input(batch.captions, batch.vectors, batch.seeds)
    else:
        text = task.image_input(pixels, batch.seeds or batch.ids.tolist())
    return Batch(pixels, *(to_device(column, device) for column in (text, batch.ids, batch.labels)))
