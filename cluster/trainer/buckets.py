"""Gradients averaged over the ranks, a bucket at a time, while backward goes on."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import distributed, nn

# A small network gets smaller buckets, so that it too has some to send during backward.
MIN_ELEMENTS, MAX_ELEMENTS, WANTED_BUCKETS = 2**18, 2**22, 8


class Bucket:
    def __init__(self, parameters: list[nn.Parameter], wire: torch.dtype) -> None:
        self.parameters = parameters
        sizes = [parameter.numel() for parameter in parameters]
        self.flat = parameters[0].new_zeros(sum(sizes), dtype=wire)
        # With the gradients' strides, all of them are copied by one kernel.
        self.views = [
            part.as_strided(p.shape, p.stride()) for part, p in zip(self.flat.split(sizes), parameters, strict=True)
        ]
        self.transfer: Any = None

    def pack(self) -> None:
        torch._foreach_copy_(self.views, self._gradients())
        self.flat.div_(distributed.get_world_size())

    def send(self) -> None:
        self.transfer = distributed.all_reduce(self.flat, async_op=True)

    def unpack(self) -> None:
        self.transfer.wait()  # On a GPU it is the stream that waits, not the host.
        self.transfer = None
        torch._foreach_copy_(self._gradients(), self.views)

    def _gradients(self) -> list[Any]:
        return [parameter.grad for parameter in self.parameters]


class Buckets:
    """In the order in which backward usually fills them. All ranks send them in this order, whatever it really is."""

    def __init__(self, parameters: Sequence[nn.Parameter], wire: torch.dtype) -> None:
        self.buckets = [Bucket(members, wire) for members in in_buckets(parameters)]
        self._missing: list[int] = []
        self._next = 0
        self._when_packed: Callable[[Bucket], None] | None = None
        for number, bucket in enumerate(self.buckets):
            for parameter in bucket.parameters:
                parameter.register_post_accumulate_grad_hook(functools.partial(self._arrived, number))

    @contextlib.contextmanager
    def filling(self, when_packed: Callable[[Bucket], None]) -> Iterator[None]:
        """Around a backward pass that completes the gradients."""
        self._missing, self._next = [len(bucket.parameters) for bucket in self.buckets], 0
        self._when_packed = when_packed
        try:
            yield
        finally:
            self._when_packed = None

    def finish(self) -> None:
        """Sends what backward did not, and leaves the averages in `grad`."""
        for bucket in self.buckets:
            if bucket.transfer is None:
                bucket.pack()
                bucket.send()
        for bucket in self.buckets:
            bucket.unpack()

    def _arrived(self, number: int, _: Any) -> None:
        if self._when_packed is None:
            return
        self._missing[number] -= 1
        while self._next < len(self.buckets) and not self._missing[self._next]:
            self.buckets[self._next].pack()
            self._when_packed(self.buckets[self._next])
            self._next += 1


def in_buckets(parameters: Sequence[nn.Parameter]) -> list[list[nn.Parameter]]:
    groups: list[list[nn.Parameter]] = []
    total = sum(parameter.numel() for parameter in parameters)
    elements = full = min(max(total // WANTED_BUCKETS, MIN_ELEMENTS), MAX_ELEMENTS)
    for parameter in reversed(parameters):
        if elements >= full:
            groups.append([])
            elements = 0
        groups[-1].append(parameter)
        elements += parameter.numel()
    return groups
