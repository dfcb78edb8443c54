"""Work on a CPU that is too small for threads to share well, such as one image."""

import math
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import torch

MAX_SHARE = 8  # An interrupt waits for the shares under way.

_lock = threading.Lock()


def in_shares[T, R](work: Callable[[Sequence[T]], R], items: Sequence[T]) -> list[R]:
    """Each of torch's threads takes some neighbouring items alone, so rounding does not depend on their number."""
    width = min(torch.get_num_threads(), len(items))
    count = width * math.ceil(len(items) / (width * MAX_SHARE))
    ends = [len(items) * share // count for share in range(count + 1)]
    with ThreadPoolExecutor(width, initializer=_compute_alone) as threads:
        return list(threads.map(work, (items[start:end] for start, end in pairwise(ends))))


def _compute_alone() -> None:
    """Setting a thread's count also sets that of all later threads, so a passing one puts theirs back."""
    with _lock, ThreadPoolExecutor(1) as passing:
        usual = torch.get_num_threads()
        torch.set_num_threads(1)
        passing.submit(torch.set_num_threads, usual)
