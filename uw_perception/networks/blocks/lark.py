"""The large-kernel block of UniRepLKNet (Ding et al. 2024), as YOLOv8-MU uses it."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

_SECOND_DILATED_SIZE = {11: 5, 13: 7}


def _depthwise(channels: int, size: int, dilation: int) -> nn.Sequential:
    padding = dilation * (size // 2)
    conv = nn.Conv2d(channels, channels, size, padding=padding, dilation=dilation, groups=channels, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(channels))


def _folded(conv_bn: nn.Module) -> nn.Conv2d:
    conv, bn = conv_bn.children()
    assert isinstance(conv, nn.Conv2d) and isinstance(bn, nn.BatchNorm2d)
    return fuse_conv_bn_eval(conv, bn)


class ResponseGain(nn.Module):
    """GRN's per-channel factor, from each channel's energy relative to the mean. The sums overflow fp16."""

    def forward(self, x: Tensor, gamma: Tensor) -> Tensor:
        norm = torch.linalg.vector_norm(x.float(), dim=(2, 3), keepdim=True)
        return (1 + gamma.view(-1, 1, 1) * norm / (norm.mean(1, keepdim=True) + 1e-6)).to(x.dtype)


class LarK(nn.Module):
    """The large-kernel block of YOLOv8-MU.

    Dilated reparameterisation, squeeze-excite and a GRN feed-forward layer, without stochastic depth.
    """

    def __init__(self, channels: int, kernel: int) -> None:
        super().__init__()
        branches = [(kernel, 1), (5, 1), (_SECOND_DILATED_SIZE[kernel], 2), (3, 3), (3, 4), (3, 5)]
        self.dw = nn.ModuleList(_depthwise(channels, size, dilation) for size, dilation in branches)
        self.norm: nn.Module = nn.BatchNorm2d(channels)
        self.se = nn.Sequential(
            nn.AdaptiveAvgPool2d(1),
            nn.Conv2d(channels, channels // 4, 1),
            nn.ReLU(),
            nn.Conv2d(channels // 4, channels, 1),
            nn.Sigmoid(),
        )
        self.up = nn.Conv2d(channels, 4 * channels, 1)
        self.grn = ResponseGain()
        self.grn_gamma = nn.Parameter(torch.zeros(4 * channels))
        self.grn_beta = nn.Parameter(torch.zeros(4 * channels))
        self.down: nn.Module = nn.Sequential(nn.Conv2d(4 * channels, channels, 1, bias=False), nn.BatchNorm2d(channels))
        self.scale = nn.Parameter(torch.full((channels,), 1e-6))
        self.fused = False

    def _branches(self, x: Tensor) -> Tensor:
        first, *others = (branch(x) for branch in self.dw)
        return self.norm(sum(others, first))

    def forward(self, x: Tensor) -> Tensor:
        if self.training and x.is_cpu:  # in bf16, a CPU's large depthwise kernels have given NaN
            with torch.autocast("cpu", enabled=False):
                y = self._branches(x.float().contiguous())
        else:  # they train far slower channels-last
            y = self._branches(x.contiguous() if self.training else x)
        y = nn.functional.gelu(self.up(y * self.se(y)))
        y = y * self.grn(y, self.grn_gamma)
        if self.fused:
            return x + self.down(y)
        return x + self.scale.view(-1, 1, 1) * self.down(y + self.grn_beta.view(-1, 1, 1))

    @torch.no_grad()
    def fuse(self) -> None:
        """Collapse the six branches into one kernel, and β, the last BN and the scale into the last 1×1."""
        if self.fused:
            return
        merged, *others = (_folded(branch) for branch in self.dw)
        size = merged.kernel_size[0]
        for conv in others:
            assert merged.bias is not None and conv.bias is not None
            margin = size // 2 - int(conv.padding[0])
            taps = slice(margin, size - margin, conv.dilation[0])
            merged.weight[:, :, taps, taps] += conv.weight
            merged.bias += conv.bias
        self.dw = nn.ModuleList([_folded(nn.Sequential(merged, self.norm).eval())])
        self.norm = nn.Identity()

        down = _folded(self.down)
        assert down.bias is not None
        down.bias.add_(down.weight.flatten(1) @ self.grn_beta).mul_(self.scale)
        down.weight.mul_(self.scale.view(-1, 1, 1, 1))
        self.down = down
        del self.grn_beta, self.scale
        self.fused = True
