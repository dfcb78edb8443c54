"""The faster memory layout, for code that is known to bear it. In channels_last, `view` of a feature map fails."""

import torch
from torch import nn

BEAR_CHANNELS_LAST = "t2igan.", "timm.", "torch_fidelity.", "torch.nn."


def bears_channels_last(code: object) -> bool:
    """Of a network or a task."""
    if type(code) in (nn.Sequential, nn.ModuleList, nn.ModuleDict):
        return all(map(bears_channels_last, code.children()))  # type: ignore[attr-defined]
    return type(code).__module__.startswith(BEAR_CHANNELS_LAST)


def in_fastest_layout[N: nn.Module](network: N) -> N:
    return network.to(memory_format=torch.channels_last) if bears_channels_last(network) else network
