"""Scoring on a GPU that a trainer holds, in the memory that the trainer leaves."""

import contextlib
import gc
import logging

import torch

from t2igan.cluster.evaluation.chunks import Chunk, Findings
from t2igan.cluster.evaluation.features import FeatureWorker

LEFT_FOR_TRAINER, NEEDED = 2 * 2**30, 2 * 2**30
BATCH_SIZE = 16
CPU = torch.device("cpu")


class GuestWorker:
    """Its memory is capped, so that it runs out before the trainer can. Then it goes on with the CPU."""

    def __init__(self) -> None:
        self.worker = FeatureWorker(BATCH_SIZE, torch.device("cuda")) if _take_spare_memory() else _on_the_cpu()

    def __call__(self, chunk: Chunk) -> Findings:
        with contextlib.suppress(torch.OutOfMemoryError):
            return self.worker(chunk)
        self.worker = _on_the_cpu()
        gc.collect()
        torch.cuda.empty_cache()
        return self.worker(chunk)


def _take_spare_memory() -> bool:
    if not torch.cuda.is_available():
        return False
    try:
        free, total = torch.cuda.mem_get_info()
    except RuntimeError:  # No room even for a context, or the GPU admits one process.
        return False
    if free < LEFT_FOR_TRAINER + NEEDED:
        return False
    torch.cuda.set_per_process_memory_fraction((free - LEFT_FOR_TRAINER) / total)
    return True


def _on_the_cpu() -> FeatureWorker:
    logging.getLogger(__name__).warning("The trainer's GPU has no room for scoring, so that is on the CPU for now.")
    return FeatureWorker(device=CPU)
