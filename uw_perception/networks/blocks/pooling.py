"""The two papers' replacements for SPPF, each ending in an attention layer."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from uw_perception.networks.stock import SPPF, Conv


class SimAM(nn.Module):
    """Parameter-free attention (Yang et al. 2021). The sum of squares overflows fp16."""

    def forward(self, x: Tensor) -> Tensor:
        y = x.float()
        deviation = (y - y.mean((2, 3), keepdim=True)).square()
        cells = torch.ones_like(y[:1, :1]).sum()  # as a tensor, so that an export keeps the size dynamic
        variance = deviation.sum((2, 3), keepdim=True) / (cells - 1).clamp(min=1)
        return (y * torch.sigmoid(deviation / (4 * (variance + 1e-4)) + 0.5)).to(x.dtype)


class SPPFSimAM(SPPF):
    """SPPF, then SimAM. The DSW paper numbers them as two layers; as one, all later layers keep YOLOv8's names."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(in_channels, out_channels)
        self.cv1.act = nn.SiLU()  # YOLOv8 has it; a bare SPPF is YOLO26's, which does not
        self.simam = SimAM()

    def forward(self, x: Tensor) -> Tensor:
        return self.simam(super().forward(x))


class EMA(nn.Module):
    """Efficient multi-scale attention (Ouyang et al. 2023) over 8 groups of channels that share their weights."""

    def __init__(self, channels: int, groups: int = 8) -> None:
        super().__init__()
        self.channels = channels
        self.width = channels // groups
        self.mix = nn.Conv2d(self.width, self.width, 1)
        self.gn = nn.GroupNorm(self.width, self.width)
        self.local = nn.Conv2d(self.width, self.width, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        height, width = x.shape[2:]
        g = x.reshape(-1, self.width, height, width)
        a = self.gn(g * self.mix(g.mean(3, keepdim=True)).sigmoid() * self.mix(g.mean(2, keepdim=True)).sigmoid())
        b = self.local(g)
        p, q = (branch.mean((2, 3), keepdim=True).softmax(1) for branch in (a, b))
        return (g * (p * b + q * a).sum(1, keepdim=True).sigmoid()).reshape(-1, self.channels, height, width)


class SPPFCSPCEMA(nn.Module):
    """SPPFCSPC-EMA of YOLOv8-MU, with three 5×5 pools as its authors ran it, not the caption's 3, 5 and 7."""

    def __init__(self, in_channels: int, channels: int) -> None:
        super().__init__()
        self.cv1 = Conv(in_channels, channels, 1)
        self.cv2 = Conv(in_channels, channels, 1)
        self.cv3 = Conv(channels, channels, 3)
        self.cv4 = Conv(channels, channels, 1)
        self.pool = nn.MaxPool2d(5, 1, 2)
        self.cv5 = Conv(4 * channels, channels, 1)
        self.cv6 = Conv(channels, channels, 3)
        self.cv7 = Conv(2 * channels, channels, 1)
        self.att = EMA(channels)

    def forward(self, x: Tensor) -> Tensor:
        pooled = [self.cv4(self.cv3(self.cv1(x)))]
        for _ in range(3):
            pooled.append(self.pool(pooled[-1]))
        main = self.cv6(self.cv5(torch.cat(pooled, 1)))
        return self.att(self.cv7(torch.cat([main, self.cv2(x)], 1)))
