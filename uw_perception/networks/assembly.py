"""Assemble Ultralytics' blocks as a module tree describes them, and try layers out before they take any memory."""

from __future__ import annotations

import collections
import contextlib
import copy
from typing import Any, cast

import torch
from torch import Tensor, nn

from uw_perception.core.errors import ModelError
from uw_perception.networks import stock
from uw_perception.networks.model_file import MAX_STRIDE, MAX_WEIGHTS
from uw_perception.networks.module_tree import LAYER_OPTIONS, Tree, is_fused, outputs_of

BN_MOMENTUM = 0.03  # Ultralytics' own
_TRIAL_HW = (MAX_STRIDE, 2 * MAX_STRIDE)
_MAX_TRIAL_VALUES = 2**26  # 512 channels at the input's full size


def _module(tree: Tree) -> nn.Module:
    kind, options = tree["type"], tree.get("options", {})
    parts = collections.OrderedDict((name, _module(part)) for name, part in tree.get("parts", {}).items())
    if kind == "Sequential":
        return nn.Sequential(parts)
    if kind == "ModuleList":
        return nn.ModuleList(parts.values())
    if kind in LAYER_OPTIONS:
        arguments = {key: tuple(value) if isinstance(value, list) else value for key, value in options.items()}
        if kind == "BatchNorm2d":
            arguments["momentum"] = BN_MOMENTUM
        layer: nn.Module = getattr(nn, kind)(**arguments)
        return layer
    # The block's constructor would choose its own parts, so it is made as unpickling makes it. That also lets it
    # fill in the attributes that older releases lacked.
    block: Any = object.__new__(getattr(stock.block if hasattr(stock.block, kind) else stock.conv, kind))
    block.__setstate__({key: value for key, value in options.items() if not hasattr(block, key)} | vars(nn.Module()))
    for name, part in parts.items():
        block.add_module(name, part)
    if kind == "A2C2f":
        block.gamma = nn.Parameter(torch.ones(options["gamma"])) if "gamma" in options else None
    if is_fused(tree):
        block.forward = block.forward_fuse
    elif kind == "RepConv":
        block.bn = None
    return cast(nn.Module, block)


def _head(tree: Tree, classes: int) -> nn.Module:
    tree = copy.deepcopy(tree)
    for output in outputs_of(tree, "cv3"):
        output["options"]["out_channels"] = classes
    bins = outputs_of(tree, "cv2")[0]["options"]["out_channels"] // 4
    with torch.device("meta"):  # its own branches are replaced
        head = stock.Detect(classes, bins, ch=(1,) * len(tree["from"]))
    head.cv2, head.cv3 = _module(tree["parts"]["cv2"]), _module(tree["parts"]["cv3"])
    head.dfl = stock.block.DFL(bins) if bins > 1 else nn.Identity()
    head.stride = torch.zeros(head.nl)
    return head


def assemble(trees: list[Tree], classes: int) -> nn.Sequential:
    """Checked layers with fresh weights, and with a head for this many classes."""
    layers: list[Any] = [*map(_module, trees[:-1]), _head(trees[-1], classes)]
    for index, (layer, tree) in enumerate(zip(layers, trees, strict=True)):
        layer.i, layer.f, layer.type = index, tree["from"], tree["type"]
        layer.np = sum(parameter.numel() for parameter in layer.parameters())
    return nn.Sequential(*layers)


def head_inputs(layers: nn.Sequential, images: Tensor) -> list[Tensor]:
    """Run all layers but the head, and return the maps that it reads."""
    outputs: list[Tensor] = []
    x: Any = images
    layer: Any
    for layer in layers:
        if layer.f != -1:
            x = outputs[layer.f] if isinstance(layer.f, int) else [outputs[i] for i in layer.f]
        if layer is not layers[-1]:
            x = layer(x)
            outputs.append(x)
    return list(x)


def _limit_size(_module: nn.Module, _inputs: object, output: object) -> None:
    if isinstance(output, Tensor) and output.numel() > _MAX_TRIAL_VALUES:
        raise ModelError("its feature maps are larger than those of any YOLO.")


@torch.no_grad()
def trial_strides(layers: nn.Sequential) -> list[int]:
    """Run layers that were made on the meta device, where tensors have only shapes, and return the head's strides."""
    if sum(parameter.numel() for parameter in layers.parameters()) > MAX_WEIGHTS:
        raise ModelError("it is larger than any YOLO.")
    head: Any = layers[-1]
    strides = []
    with contextlib.ExitStack() as hooks:  # Ultralytics' networks all share one activation, which must not keep a hook
        for module in layers.eval().modules():
            hooks.enter_context(module.register_forward_hook(_limit_size))
        for level, x in enumerate(head_inputs(layers, torch.zeros(1, 3, *_TRIAL_HW, device="meta"))):
            stride = _TRIAL_HW[0] // x.shape[2]
            for branch, width in ((head.cv2, 4 * head.reg_max), (head.cv3, head.nc)):
                _, channels, rows, columns = branch[level](x).shape
                if (channels, rows * stride, columns * stride) != (width, *_TRIAL_HW):
                    raise ModelError("its head's maps do not divide the picture evenly.")
            strides.append(stride)
    return strides
