"""A model of many GPUs: how long a step waits for its gradients. It computes nothing, and needs no GPU.

python -m benchmarks.scaling fast 2000
"""

import math

import cyclopts
import torch
from torch.utils.flop_counter import FlopCounterMode

from t2igan.cluster.run.config import RunConfig
from t2igan.cluster.trainer.buckets import in_buckets
from t2igan.gan.models.damsm.task import DamsmTask
from t2igan.gan.task import Batch
from t2igan.gan.text.encoder import Text
from t2igan.gan.text.pair import Encoders
from t2igan.settings import load_config

NODE_GPUS, NODE_BYTES_A_SECOND, LATENCY_SECONDS, BYTES_A_VALUE = 8, 400e9, 50e-6, 2

Sent = list[tuple[float, int]]  # An update's buckets: the work still to do when each is ready, and its bytes.


def traced(config: RunConfig) -> tuple[int, float, list[Sent]]:
    """The group's size, the operations of its step, and each update's buckets."""
    if config.encoder.kind == "clip":
        from t2igan.gan.text.clip import ClipEncoder

        encoders = Encoders(ClipEncoder())
    else:
        encoders = DamsmTask(config.encoder.damsm, ["", "a"], 1.0).encoders()
    task, size, side = config.model.build_task(encoders, 200), config.train.group_size, config.model.resolution
    columns = torch.empty(size, 3, side, side), task.text_input(["a"] * size, None), *[torch.arange(size)] * 2
    text = Text(*(part.to("meta") for part in task.encode(columns[1])))
    task.encode = lambda _: text  # The LSTM leaves autocast, which tensors without values do not know.
    task.to(torch.device("meta"))
    ready, updates = {}, []
    with FlopCounterMode(display=False) as counter:
        for update in task.updates(Batch(*(column.to("meta") for column in columns))):
            weights = [p for p in task.networks[update.network].module.parameters() if p.requires_grad]
            for weight in weights:
                weight.register_post_accumulate_grad_hook(lambda p: ready.update({p: counter.get_total_flops()}))
            update.loss.backward()
            end = counter.get_total_flops()
            updates.append(
                [
                    (end - max(ready.get(p, end) for p in bucket), BYTES_A_VALUE * sum(p.numel() for p in bucket))
                    for bucket in in_buckets(weights)
                ]
            )
    return size, counter.get_total_flops(), updates


def waiting(buckets: Sent, operations_a_second: float, gpus: int, bytes_a_second: float) -> float:
    """Seconds after the end of backward, for a ring all-reduce of each bucket in turn."""
    link_free = -math.inf
    for work_left, size in buckets:
        transfer = 2 * (gpus - 1) / gpus * size / (bytes_a_second if gpus > NODE_GPUS else NODE_BYTES_A_SECOND)
        link_free = max(link_free, -work_left / operations_a_second) + LATENCY_SECONDS + transfer
    return max(link_free, 0)


def main(preset: str, images_a_second: float, *assignments: str) -> None:
    """`images_a_second` is one GPU's speed, and `assignments` are as for `train --set`."""
    size, operations, updates = traced(load_config(preset, assignments))
    step, megabytes = size / images_a_second, sum(size for buckets in updates for _, size in buckets) / 1e6
    print(f"{preset}: {operations / size / 1e9:.0f} GFLOP an image; {1e3 * step:.0f} ms and {megabytes:.0f} MB a step")
    for gpus, gigabits in (8, 100), (64, 100), (256, 100), (64, 400), (64, 1600):
        waited = sum(waiting(buckets, operations / step, gpus, gigabits * 1e9 / 8) for buckets in updates)
        print(f"{gpus} GPUs, {gigabits} Gbit/s between nodes: {step / (step + waited):.0%} of linear")


if __name__ == "__main__":
    cyclopts.run(main)
