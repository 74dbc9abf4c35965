"""Deformable convolution rewritten for CPU runtimes, where it takes less than half the time of `GridSample`."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from uw_perception.networks.blocks.deformable import TAPS, DeformableConv


class GatheredDeformableConv(nn.Module):
    """A fused `DeformableConv` that copies whole pixels instead of sampling channel by channel.

    A position is a whole number plus the offset's own fraction, so reduced precision cannot move a sample.
    """

    def __init__(self, source: DeformableConv) -> None:
        super().__init__()
        self.act = source.act
        self.offset = source.offset
        assert self.offset.bias is not None
        planes = [*range(0, 2 * TAPS, 2), *range(1, 2 * TAPS, 2), *range(2 * TAPS, 3 * TAPS)]  # dy, dx, mask
        for parameter in (self.offset.weight, self.offset.bias):
            parameter.copy_(parameter[planes])
        self.channels = source.conv.in_channels
        self.conv = nn.Conv2d(TAPS * self.channels, source.conv.out_channels, 1)
        self.conv.weight = nn.Parameter(source.conv.weight.permute(0, 2, 3, 1).flatten(1)[..., None, None])
        self.conv.bias = source.conv.bias

    def forward(self, x: Tensor) -> Tensor:
        batch, _, height, width = x.shape
        pixels = nn.functional.pad(x.permute(0, 2, 3, 1), (0, 0, 1, 1, 1, 1)).reshape(-1, self.channels)
        planes = self.offset(x).permute(0, 2, 3, 1).reshape(-1, 3, TAPS).transpose(0, 1).flatten(1)
        dy, dx, mask = planes.unbind()
        image, row, column, tap = (
            axis.flatten().int()
            for axis in torch.meshgrid(*map(torch.arange, (batch, height, width, TAPS)), indexing="ij")
        )
        top, left = dy.floor(), dx.floor()
        down, right, mask = dy - top, dx - left, mask.sigmoid()
        top, left = top.int() + (row + tap // 3), left.int() + (column + tap % 3)
        first_row = image * (height + 2)
        starts = [
            ((top + i).clamp(min=0).minimum(torch.as_tensor(height + 1).int()) + first_row) * (width + 2)
            for i in (0, 1)
        ]
        columns = [(left + i).clamp(min=0).minimum(torch.as_tensor(width + 1).int()) for i in (0, 1)]
        first, *others = (
            pixels.index_select(0, start + column) * (vertical * horizontal)[:, None]
            for start, vertical in zip(starts, ((1 - down) * mask, down * mask), strict=True)
            for column, horizontal in zip(columns, (1 - right, right), strict=True)
        )
        taps = sum(others, first).reshape(-1, height, width, TAPS * self.channels)
        return self.act(self.conv(taps.permute(0, 3, 1, 2)))
