"""The box losses of YOLOv8 and of the two papers. Boxes are (..., 4) corners in fp32; 640² overflows fp16."""

from __future__ import annotations

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

EPSILON = 1e-7
MPDIOU_RELEASED_NORMALISER = 200
WISE_ALPHA, WISE_DELTA, WISE_MOMENTUM = 1.9, 3.0, 1 - 0.5 ** (1 / 7000)


class _Pair(NamedTuple):
    iou: Tensor
    centre_distance: Tensor  # squared
    hull_diagonal: Tensor  # squared
    shape_gap: Tensor  # CIoU's v


def _compare(a: Tensor, b: Tensor) -> _Pair:
    (ax1, ay1, ax2, ay2), (bx1, by1, bx2, by2) = a.unbind(-1), b.unbind(-1)
    a_width, a_height, b_width, b_height = ax2 - ax1, ay2 - ay1 + EPSILON, bx2 - bx1, by2 - by1 + EPSILON
    shared = (ax2.minimum(bx2) - ax1.maximum(bx1)).clamp(min=0) * (ay2.minimum(by2) - ay1.maximum(by1)).clamp(min=0)
    return _Pair(
        shared / (a_width * a_height + b_width * b_height - shared + EPSILON),
        (((ax1 + ax2) - (bx1 + bx2)).square() + ((ay1 + ay2) - (by1 + by2)).square()) / 4,
        (ax2.maximum(bx2) - ax1.minimum(bx1)).square() + (ay2.maximum(by2) - ay1.minimum(by1)).square() + EPSILON,
        ((a_width / a_height).atan() - (b_width / b_height).atan()).square() * (4 / math.pi**2),
    )


def complete_iou(a: Tensor, b: Tensor) -> Tensor:
    """CIoU (Zheng et al. 2020)."""
    pair = _compare(a, b)
    trade_off = (pair.shape_gap / (1 - pair.iou + pair.shape_gap + EPSILON)).detach()
    return pair.iou - pair.centre_distance / pair.hull_diagonal - trade_off * pair.shape_gap


class BoxLoss(nn.Module):
    """One of `recipe.BOX_LOSSES`, per box. Its state is Wise-IoU's running mean of 1 − IoU."""

    mean: Tensor

    def __init__(self, kind: str) -> None:
        super().__init__()
        self.kind = kind
        self.register_buffer("mean", torch.tensor(1.0))

    def forward(self, predicted: Tensor, target: Tensor, positive: Tensor, diagonal: Tensor) -> Tensor:
        """The loss of each box.

        Boxes are in cells of their own level, as is `diagonal`, the image's squared diagonal.
        """
        if self.kind == "ciou":
            return 1 - complete_iou(predicted, target)
        pair = _compare(predicted, target)
        plain = 1 - pair.iou
        if self.kind.startswith("mpdiou"):  # Ma and Xu 2023; the MU authors ran a constant in place of the diagonal
            normaliser = diagonal if self.kind == "mpdiou-diagonal" else MPDIOU_RELEASED_NORMALISER
            return plain + (predicted - target).square().sum(-1) / normaliser
        # Wise-IoU (Tong et al. 2023)
        loss = (pair.centre_distance / pair.hull_diagonal.detach()).exp() * plain
        if self.training:
            count = positive.sum()
            batch_mean = (plain.detach() * positive).sum() / count.clamp(min=1)
            self.mean.lerp_(batch_mean, (count > 0) * WISE_MOMENTUM)
        outlier = plain.detach().clamp(min=0) / self.mean
        if self.kind == "wise-iou-v2":
            return outlier.sqrt() * loss
        if self.kind == "wise-iou-v3":
            return outlier / (WISE_DELTA * (math.log(WISE_ALPHA) * (outlier - WISE_DELTA)).exp()) * loss
        return loss
