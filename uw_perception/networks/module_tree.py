"""An Ultralytics network as data: the tree of its modules, from which it can be rebuilt exactly.

    {"type": "Conv", "parts": {"conv": {"type": "Conv2d", "options": {"kernel_size": [3, 3], ...}}, "bn": ...}}

A network is a list of such layers, each with the layers that it reads under `from`. The YAML in a checkpoint cannot
serve instead: releases build different networks from the same YAML, and pruning or fusing leaves it as it was.
"""

from __future__ import annotations

import itertools
import re
import reprlib
from collections.abc import Iterator
from typing import Any

from uw_perception.core.errors import ModelError

Tree = dict[str, Any]

_CONVOLUTION = "in_channels out_channels kernel_size stride padding dilation groups bias padding_mode"
# Torch's layers, with the arguments of their constructors.
LAYER_OPTIONS = {
    "Conv2d": _CONVOLUTION,
    "ConvTranspose2d": f"{_CONVOLUTION} output_padding",
    "BatchNorm2d": "num_features eps affine",
    "MaxPool2d": "kernel_size stride padding dilation ceil_mode",
    "AvgPool2d": "kernel_size stride padding ceil_mode count_include_pad divisor_override",
    "AdaptiveAvgPool2d": "output_size",
    "Upsample": "size scale_factor mode align_corners",
    "ZeroPad2d": "padding",
    "ELU": "alpha",
    "GELU": "approximate",
    "LeakyReLU": "negative_slope",
    "PReLU": "num_parameters",
    "Dropout": "p",
    "Dropout2d": "p",
    **dict.fromkeys(("Hardsigmoid", "Hardswish", "Identity", "Mish", "ReLU", "ReLU6", "SELU", "SiLU"), ""),
    **dict.fromkeys(("Sigmoid", "Tanh"), ""),
}
CONTAINERS = ("Sequential", "ModuleList")
# Ultralytics' blocks, with their parts. A block with other parts comes from a fork, which also changed its code.
BLOCK_PARTS = {
    **dict.fromkeys(("Conv", "DWConv"), "conv bn act"),
    **dict.fromkeys(("ADown", "Bottleneck", "GhostConv", "RepBottleneck", "SCDown"), "cv1 cv2"),
    **dict.fromkeys(("A2C2f", "C2", "C2PSA", "C2f", "C2fCIB", "C2fPSA", "C3k2", "SPP", "SPPF"), "cv1 cv2 m"),
    **dict.fromkeys(("C3", "C3Ghost", "C3k", "C3x", "RepC3", "RepCSP"), "cv1 cv2 cv3 m"),
    **dict.fromkeys(("ELAN1", "RepNCSPELAN4"), "cv1 cv2 cv3 cv4"),
    **dict.fromkeys(("AAttn", "Attention"), "qkv proj pe"),
    **dict.fromkeys(("AConv", "CIB"), "cv1"),
    **dict.fromkeys(("CBLinear", "Focus"), "conv"),
    **dict.fromkeys(("CBFuse", "Concat"), ""),
    "ABlock": "attn mlp",
    "BottleneckCSP": "cv1 cv2 cv3 cv4 bn act m",
    "C1": "cv1 m",
    "CBAM": "channel_attention spatial_attention",
    "ChannelAttention": "pool fc act",
    "ConvTranspose": "conv_transpose bn act",
    "Detect": "cv2 cv3",
    "GhostBottleneck": "conv shortcut",
    "PSA": "cv1 cv2 attn ffn",
    "PSABlock": "attn ffn",
    "RepConv": "conv1 conv2 act",
    "RepVGGDW": "conv conv1 act",
    "SPPELAN": "cv1 cv2 cv3 cv4 cv5",
    "SpatialAttention": "cv1 act",
}
FUSED_PARTS = {
    **dict.fromkeys(("Conv", "DWConv", "RepConv", "RepVGGDW"), "conv act"),
    "ConvTranspose": "conv_transpose act",
}
MAX_MODULES, MAX_DEPTH, MAX_OPTION = 10_000, 20, 2**16  # YOLOv9e has 1,500 modules


def is_fused(tree: Tree) -> bool:
    """Whether this block's BN or branches were folded into its convolution."""
    return tree["type"] in FUSED_PARTS and set(tree.get("parts", ())) == set(FUSED_PARTS[tree["type"]].split())


def walk(tree: Tree, name: str, depth: int = 0) -> Iterator[tuple[str, Tree]]:
    """A module and all those inside it, with their dotted names."""
    if depth > MAX_DEPTH:
        raise ModelError("its modules are nested more deeply than in any YOLO.")
    yield name, tree
    for key, part in tree.get("parts", {}).items():
        yield from walk(part, f"{name}.{key}", depth + 1)


def all_modules(layers: list[Tree]) -> Iterator[tuple[str, Tree]]:
    """Every module of a network, with its name in the weights."""
    return itertools.chain.from_iterable(walk(layer, f"model.{index}") for index, layer in enumerate(layers))


def sources(layer: Tree) -> list[int]:
    """The layers that this one reads. Negative numbers count back from it."""
    return layer["from"] if isinstance(layer["from"], list) else [layer["from"]]


def is_option(value: object) -> bool:
    """Whether a tree may hold this value: None, a word, a number of modest size, or a short list of such numbers."""
    if value is None or isinstance(value, str):
        return value is None or re.fullmatch("[a-z-]{1,20}", value) is not None
    numbers = value if isinstance(value, (list, tuple)) and len(value) <= 16 else [value]
    return all(isinstance(number, (int, float)) and abs(number) <= MAX_OPTION for number in numbers)


def _check_module(name: str, tree: Tree) -> None:
    kind, options, parts = tree["type"], tree.get("options", {}), list(tree.get("parts", ()))
    if kind in CONTAINERS:
        fits = not options
    elif kind in LAYER_OPTIONS:
        fits = not parts and set(options) <= set(LAYER_OPTIONS[kind].split())
    elif kind in BLOCK_PARTS:
        fits = set(parts) == set(BLOCK_PARTS[kind].split()) or is_fused(tree)
    else:
        raise ModelError(f"its layer {name:.80} is a {kind!s:.80}, which is not a stock layer of a YOLO detector.")
    if not fits:
        raise ModelError(
            f"its layer {name:.80} is not Ultralytics' {kind}: it has the parts {reprlib.repr(parts)}. "
            "Use a model that was trained with unmodified Ultralytics."
        )
    for key, value in options.items():
        if not (re.fullmatch(r"[a-z]\w*", key) and is_option(value)):
            raise ModelError(f"its layer {name:.80} has the unsupported {key:.80} {reprlib.repr(value)}.")


def outputs_of(head: Tree, branch: str) -> list[Tree]:
    """For each level, the convolution that ends the head's `cv2` (boxes) or `cv3` (classes)."""
    return [list(level["parts"].values())[-1] for level in head["parts"][branch]["parts"].values()]


def checked_layers(layers: Any) -> list[Tree]:
    """Validate a network's layers. Messages complete "Cannot use FILE: "."""
    try:
        for count, (name, tree) in enumerate(all_modules(layers)):
            if count == MAX_MODULES:
                raise ModelError("it has more modules than any YOLO.")
            _check_module(name, tree)
            if (tree["type"] == "Detect") != (tree is layers[-1]):
                raise ModelError("it does not end in its only detection head.")
        for index, layer in enumerate(layers):
            if not all(type(source) is int and -max(index, 1) <= source < index for source in sources(layer)):
                raise ModelError(f"its layer {index} reads {reprlib.repr(layer['from'])}, not earlier layers.")
        for branch in ("cv2", "cv3"):
            outputs = outputs_of(layers[-1], branch)
            widths = {output["options"]["out_channels"] for output in outputs if output["type"] == "Conv2d"}
            if len(widths) != 1 or [output["options"]["bias"] for output in outputs] != [True] * len(
                layers[-1]["from"]
            ):
                raise ModelError("its detection head is not Ultralytics' own.")
    except (AttributeError, IndexError, KeyError, TypeError) as error:
        raise ModelError(f"its list of layers is malformed ({error!r:.200}).") from error
    return list(layers)
