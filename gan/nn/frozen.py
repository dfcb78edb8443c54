"""Readies a network whose weights no longer change."""

import itertools

import torch
from torch import Tensor, fx, nn
from torch.nn import functional as F

from t2igan.gan.nn.convolution import TransposedConv, UpConv
from t2igan.gan.nn.layout import in_fastest_layout

# In these, a BatchNorm declared right after a convolution is all that reads it. Other code has no such habit.
DECLARED_IN_ORDER = ("t2igan.gan.models.", "timm.", "torch_fidelity.", "torch.nn.")


def freeze[N: nn.Module](network: N) -> N:
    """The same function for any module. Where that is known to be equal, BatchNorm is folded away, which is faster."""
    _fold_norms(network.eval())
    return in_fastest_layout(network.requires_grad_(False))


def _is_known(module: nn.Module) -> bool:
    """Hooks and parametrisations, such as spectral normalisation, change what a known class computes."""
    if module._forward_hooks or module._forward_pre_hooks or nn.utils.parametrize.is_parametrized(module):
        return False
    return type(module).__module__.startswith((*DECLARED_IN_ORDER, UpConv.__module__))


def _fold_norms(parent: nn.Module) -> None:
    if not _is_known(parent):
        return
    for (conv_name, conv), (norm_name, norm) in itertools.pairwise(list(parent._modules.items())):
        if not (isinstance(conv, nn.Conv2d | TransposedConv) and isinstance(norm, nn.BatchNorm2d)):
            continue
        if _is_known(conv) and _is_known(norm) and norm.running_mean is not None:
            fused = nn.utils.fuse_conv_bn_eval(conv, norm, transpose=conv.transposed)
            setattr(parent, conv_name, fused.fixed() if isinstance(fused, UpConv) else fused)
            setattr(parent, norm_name, getattr(norm, "act", nn.Identity()))  # timm's norm holds the activation.
    for name, child in parent.named_children():
        _fold_norms(child)
        if type(child).__module__ == "timm.models.inception_v3" and hasattr(child, "branch_pool"):
            setattr(parent, name, _rewritten(child))


def _rewritten(block: nn.Module) -> nn.Module:
    """An Inception block whose branches share their last ReLU, so that backward need not keep each one's output."""
    traced = fx.symbolic_trace(block)
    graph = traced.graph
    for join in graph.find_nodes(op="call_function", target=torch.cat):
        ends = join.all_input_nodes
        if all(_is_relu(traced, end) and len(end.users) == 1 for end in ends):
            for end in ends:
                end.replace_all_uses_with(end.all_input_nodes[0])
                graph.erase_node(end)
            with graph.inserting_after(join):
                shared = graph.call_function(torch.relu_, (join,))
            join.replace_all_uses_with(shared, lambda user, shared=shared: user is not shared)
    for node in traced.graph.find_nodes(op="call_function", target=F.avg_pool2d):
        node.target = _pad_then_pool
    traced.recompile()
    return traced


def _is_relu(traced: fx.GraphModule, node: fx.Node) -> bool:
    if node.op == "call_module":
        return isinstance(traced.get_submodule(str(node.target)), nn.ReLU)
    return node.target is torch.relu_


def _pad_then_pool(features: Tensor, kernel_size: int, stride: int, padding: int) -> Tensor:
    """Before torch 2.14.1, CUDA gives a padded average pool of channels_last input a wrong gradient."""
    return F.avg_pool2d(F.pad(features, [padding] * 4), kernel_size, stride)
