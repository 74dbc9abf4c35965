"""C2fSTR of YOLOv8-MU: a C2f around a Swin Transformer layer (Liu et al. 2021)."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from uw_perception.networks.stock import C2f

WINDOW = 8
HEAD_WIDTH = 32


class SwinLayer(nn.Module):
    """Attention in 8×8 windows. As in MU, and unlike Swin, the MLP uses SiLU and padding is not masked."""

    pair_rows: Tensor

    def __init__(self, channels: int, shifted: bool = False) -> None:
        super().__init__()
        self.channels = channels
        self.shift = WINDOW // 2 if shifted else 0
        self.heads = channels // HEAD_WIDTH
        self.norm1 = nn.LayerNorm(channels)
        self.qkv = nn.Linear(channels, 3 * channels)
        self.pos_bias = nn.Parameter(torch.randn((2 * WINDOW - 1) ** 2, self.heads) * 0.02)
        self.proj = nn.Linear(channels, channels)
        self.norm2 = nn.LayerNorm(channels)
        self.mlp = nn.Sequential(nn.Linear(channels, 4 * channels), nn.SiLU(), nn.Linear(4 * channels, channels))
        cells = torch.cartesian_prod(torch.arange(WINDOW), torch.arange(WINDOW))
        dy, dx = (cells[:, None] - cells[None] + WINDOW - 1).unbind(-1)
        self.register_buffer("pair_rows", dy * (2 * WINDOW - 1) + dx, persistent=False)

    def _attend(self, tokens: Tensor, mask: Tensor | None) -> Tensor:
        q, k, v = self.qkv(tokens).reshape(-1, WINDOW**2, 3, self.heads, HEAD_WIDTH).permute(2, 0, 3, 1, 4).unbind()
        logits = (q * HEAD_WIDTH**-0.5) @ k.transpose(2, 3) + self.pos_bias[self.pair_rows].permute(2, 0, 1)
        if mask is not None:
            logits = (logits.reshape(-1, mask.shape[0], self.heads, WINDOW**2, WINDOW**2) + mask).flatten(0, 1)
        return self.proj((logits.softmax(-1) @ v).transpose(1, 2).flatten(2))

    def _seam_mask(self, rows: int, columns: int, like: Tensor) -> Tensor:
        """Keep apart the cells that rolling brought together from opposite edges: (windows, 1, 64, 64)."""
        y, x = (torch.arange(n * WINDOW, device=like.device) >= n * WINDOW - self.shift for n in (rows, columns))
        region = (2 * y[:, None].to(like.dtype) + x.to(like.dtype)).reshape(rows, WINDOW, columns, WINDOW)
        region = region.transpose(1, 2).reshape(-1, 1, WINDOW**2, 1)
        return -100 * (region != region.transpose(2, 3)).to(like.dtype)

    def forward(self, x: Tensor) -> Tensor:
        height, width = x.shape[2:]
        rows, columns = (height + WINDOW - 1) // WINDOW, (width + WINDOW - 1) // WINDOW
        x = nn.functional.pad(x, (0, columns * WINDOW - width, 0, rows * WINDOW - height))
        mask = None
        if self.shift:
            x, mask = x.roll((-self.shift, -self.shift), (2, 3)), self._seam_mask(rows, columns, x)
        tokens = x.reshape(-1, self.channels, rows, WINDOW, columns, WINDOW).permute(0, 2, 4, 3, 5, 1)
        tokens = tokens.reshape(-1, WINDOW**2, self.channels)
        tokens = tokens + self._attend(self.norm1(tokens), mask)
        tokens = tokens + self.mlp(self.norm2(tokens))
        x = tokens.reshape(-1, rows, columns, WINDOW, WINDOW, self.channels).permute(0, 5, 1, 3, 2, 4)
        x = x.reshape(-1, self.channels, rows * WINDOW, columns * WINDOW)
        if self.shift:
            x = x.roll((self.shift, self.shift), (2, 3))
        return x[:, :, :height, :width]


class C2fSTR(C2f):
    """C2fSTR of YOLOv8-MU: a C2f with Swin layers for bottlenecks.

    Depth n gives n units of n layers, of which every second one shifts. MU itself has depth 1: no shift.
    """

    def __init__(self, in_channels: int, out_channels: int, depth: int) -> None:
        super().__init__(in_channels, out_channels, depth)
        self.m = nn.ModuleList(
            nn.Sequential(*(SwinLayer(self.c, shifted=i % 2 == 1) for i in range(depth))) for _ in range(depth)
        )
