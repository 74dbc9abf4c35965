"""Mixed int8: measure the range of each heavy convolution's input, and mark those convolutions for export."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping

import torch
from torch import Tensor, nn

from uw_perception.networks.stock import Conv, RepConv

FIRST_LAYER = 3  # the layers before it cost more accuracy in int8 than all the others together, and gain little
OUTLIER_SHARE = 1e-5
MAX_WEIGHT = 64  # not 127: without VNNI, x86 adds pairs of products in 16 bits, and 2 × 255 × 64 just fits

Ranges = Mapping[str, tuple[float, float]]


def heavy_convolutions(network: nn.Module) -> dict[str, nn.Conv2d]:
    """Of a fused network, the dense convolutions that had a BN. Outputs, offsets and attention stay in floats."""
    return {
        f"{name}.conv": module.conv
        for name, module in network.named_modules()
        if type(module) in (Conv, RepConv) and isinstance(module.conv, nn.Conv2d)
        if module.conv.groups == 1 and int(name.split(".")[1]) >= FIRST_LAYER
    }


@torch.no_grad()
def measure_ranges(network: nn.Module, batches: Iterable[Tensor]) -> Ranges:
    """Run a fused network on real (B, 3, H, W) inputs, and return each heavy convolution's lowest and highest input."""
    ranges: dict[str, tuple[float, float]] = {}

    def record(name: str, _: nn.Module, inputs: tuple[Tensor]) -> None:
        values = inputs[0].flatten()
        highest = values.topk(max(1, round(len(values) * OUTLIER_SHARE))).values[-1]
        low, high = ranges.get(name, (0.0, 1e-3))
        ranges[name] = round(min(low, float(values.min())), 4), round(max(high, float(highest)), 4)

    convolutions = heavy_convolutions(network).items()
    hooks = [conv.register_forward_pre_hook(functools.partial(record, name)) for name, conv in convolutions]
    for batch in batches:
        network(batch)
    for hook in hooks:
        hook.remove()
    return ranges


class Int8Conv(nn.Module):
    """A convolution whose input and weights are rounded to 8 bits, which ONNX records as quantisation."""

    def __init__(self, conv: nn.Conv2d, low: float, high: float) -> None:
        super().__init__()
        self.conv = conv
        self.step = (high - low) / 255
        self.zero = round(-low / self.step)
        self.weight_steps = conv.weight.abs().amax((1, 2, 3)).clamp(min=1e-8) / MAX_WEIGHT
        self.weight_zeros = torch.zeros(conv.out_channels, dtype=torch.int32)

    def forward(self, x: Tensor) -> Tensor:
        conv = self.conv
        x = torch.fake_quantize_per_tensor_affine(x, self.step, self.zero, 0, 255)
        weight = torch.fake_quantize_per_channel_affine(conv.weight, self.weight_steps, self.weight_zeros, 0, -128, 127)
        return nn.functional.conv2d(x, weight, conv.bias, conv.stride, conv.padding, conv.dilation)
