"""The lines of metrics.jsonl. Between two lines, sums stay on the device."""

import time
from collections import defaultdict

import psutil
import torch
from torch import Tensor

from t2igan.cluster.run.journal import Line
from t2igan.cluster.trainer.ranks import Ranks


class Meter:
    def __init__(self, ranks: Ranks) -> None:
        self.ranks = ranks
        self.non_finite: list[str] = []  # The terms that were ever so in the last line's steps.
        self._reset()

    def _reset(self) -> None:
        self._sums: dict[tuple[str, ...], Tensor] = {}
        self._steps, self._wait, self._started = 0, 0.0, time.perf_counter()

    def add(self, logged: list[dict[str, Tensor]], wait_seconds: float) -> None:
        for terms in filter(None, logged):
            values = torch.stack([term.float() for term in terms.values()])
            finite = (values.abs() < torch.inf).float()
            sums = torch.stack([values.nan_to_num(0, 0, 0), finite, 1 - finite], dim=1)
            self._sums[tuple(terms)] = self._sums.get(tuple(terms), 0) + sums
        self._steps += 1
        self._wait += wait_seconds

    def line(self, batch_size: int, forward_seconds: float) -> Line:
        """Means over the steps and ranks at which a term was finite; null if it never was. All ranks call it."""
        sums = [pair for names, tensor in self._sums.items() for pair in zip(names, tensor.cpu().numpy(), strict=True)]
        seconds, device = time.perf_counter() - self._started, self.ranks.device
        memory = (
            torch.cuda.max_memory_allocated(device) if device.type == "cuda" else psutil.Process().memory_info().rss
        )
        own = {
            "data_wait_seconds": round(self._wait / self._steps, 6),
            "compute_seconds": round((seconds - self._wait) / self._steps, 6),
            "forward_seconds": round(forward_seconds, 6),
            "memory_bytes": memory,
        }
        gathered = self.ranks.gather((sums, own))
        totals: dict = defaultdict(float)
        for name, values in (pair for rank_sums, _ in gathered for pair in rank_sums):
            totals[name] += values.astype(float)
        self.non_finite = [name for name, (_, _, bad) in totals.items() if bad]
        line = {
            "images_per_second": self._steps * batch_size / seconds,
            **{
                name: float(total / count) if count and abs(total) < float("inf") else None
                for name, (total, count, _) in totals.items()
            },
            "ranks": {name: [rank_own[name] for _, rank_own in gathered] for name in own},
        }
        self._reset()
        return line
