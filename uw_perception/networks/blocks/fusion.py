"""The Fusion block of DAMO-YOLO (Xu et al. 2022), which forms YOLOv8-MU's neck."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from uw_perception.networks.stock import Conv, RepConv


class Fusion(nn.Module):
    """The Fusion block of YOLOv8-MU.

    Three residual units beside a bypass. Rep has no identity branch, whatever the MU paper's wording suggests.
    """

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        half = out_channels // 2
        self.skip = Conv(in_channels, half, 1)
        self.enter = Conv(in_channels, half, 1)
        self.units = nn.ModuleList(nn.Sequential(RepConv(half, half), Conv(half, half, 3)) for _ in range(3))
        self.out = Conv(4 * half, out_channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        parts, y = [self.skip(x)], self.enter(x)
        for unit in self.units:
            y = y + unit(y)
            parts.append(y)
        return self.out(torch.cat(parts, 1))
