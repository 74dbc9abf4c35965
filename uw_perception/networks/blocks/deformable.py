"""C2f-DCN of DSW-YOLOv8n, built on deformable convolution v2 (Zhu et al. 2019)."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from uw_perception.networks.stock import C2f, Conv

TAPS = 9


class TapSampler(nn.Module):
    """Read a map at each cell's nine displaced taps, in fp32: reduced precision cannot hold the coordinates.

    `torchvision.ops.deform_conv2d` is not used: inside a CUDA graph it gives wrong results without an error.
    """

    def forward(self, x: Tensor, offsets: Tensor) -> Tensor:
        """(B, C, H, W) and (B, 18, H, W), a dy, dx pair a tap, give (B, C, 9H, W)."""
        height, width = x.shape[2:]
        tap = torch.arange(TAPS, device=x.device).view(TAPS, 1, 1)
        rows = (torch.arange(height, device=x.device).view(-1, 1) + tap // 3).float() - 0.5
        columns = (torch.arange(width, device=x.device) + tap % 3).float() - 0.5
        dy, dx = offsets.float().reshape(-1, TAPS, 2, height, width).unbind(2)
        grid = torch.stack([(dx + columns) * (2 / width) - 1, (dy + rows) * (2 / height) - 1], -1)
        return nn.functional.grid_sample(x.float(), grid.flatten(1, 2), align_corners=False).to(x.dtype)


class DeformableConv(Conv):
    """A modulated deformable 3×3 convolution with BN and SiLU. It starts as half an ordinary one."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(in_channels, out_channels, 3)
        self.offset = nn.Conv2d(in_channels, 3 * TAPS, 3, padding=1)
        for parameter in self.offset.parameters():
            nn.init.zeros_(parameter)
        self.sampler = TapSampler()

    def deform(self, x: Tensor) -> Tensor:
        """The convolution alone, before BN."""
        height, width = x.shape[2:]
        offsets, masks = self.offset(x).split([2 * TAPS, TAPS], 1)
        taps = self.sampler(x, offsets) * masks.sigmoid().reshape(-1, 1, TAPS * height, width)
        taps = taps.reshape(-1, self.conv.in_channels * TAPS, height, width)
        return nn.functional.conv2d(taps, self.conv.weight.reshape(self.conv.out_channels, -1, 1, 1), self.conv.bias)

    def forward(self, x: Tensor) -> Tensor:
        return self.act(self.bn(self.deform(x)))

    def forward_fuse(self, x: Tensor) -> Tensor:
        return self.act(self.deform(x))


class C2fDCN(C2f):
    """C2f-DCN of DSW-YOLOv8n.

    Both convolutions of each residual bottleneck are deformable: our reading, as the paper has no code.
    """

    def __init__(self, in_channels: int, out_channels: int, depth: int) -> None:
        super().__init__(in_channels, out_channels, depth, shortcut=True)
        for bottleneck in self.m:
            bottleneck.cv1 = DeformableConv(self.c, self.c)
            bottleneck.cv2 = DeformableConv(self.c, self.c)
