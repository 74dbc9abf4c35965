"""Task-aligned assignment (Feng et al. 2021) with YOLOv8's results, on a GPU in shapes that ignore the data.

A batch's labels are one padded list, not one list an image, so a single crowded image does not inflate the others.
"""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from uw_perception.training.losses.box import complete_iou

TOP_K = 10


class Targets(NamedTuple):
    """N labels: (N,) image numbers, (N,) classes and (N, 4) boxes in pixels. Padding has boxes of zero size."""

    images: Tensor
    classes: Tensor
    xyxy: Tensor


class Assignment(NamedTuple):
    """For each of (B, anchors): whether it has a label, which one, and how well it should score."""

    positive: Tensor
    owner: Tensor
    quality: Tensor


def _covers(targets: Targets, centres: Tensor, min_side: float) -> Tensor:
    """Which anchors each label covers, (N, anchors). A small box counts as `min_side` across, so it covers some."""
    low, high = targets.xyxy[:, :2], targets.xyxy[:, 2:]
    middle, half = (low + high) / 2, (high - low).clamp(min=min_side) / 2
    first, last = middle - half, middle + half
    x, y = ((centres[:, axis] > first[:, axis, None]) & (centres[:, axis] < last[:, axis, None]) for axis in (0, 1))
    return x & y & (high > low).all(1, keepdim=True)


def _overlaps(targets: Targets, xyxy: Tensor, covered: Tensor, *, fixed_shapes: bool) -> Tensor:
    """(N, anchors) CIoU. A CPU needs no fixed shapes, and so skips the pairs not covered: nearly all of them."""
    if fixed_shapes:
        return complete_iou(targets.xyxy[:, None], xyxy[targets.images]).clamp(min=0) * covered
    label, anchor = covered.nonzero(as_tuple=True)
    values = complete_iou(targets.xyxy[label], xyxy[targets.images[label], anchor]).clamp(min=0)
    return values.new_zeros(covered.shape).index_put_((label, anchor), values)


@torch.no_grad()
def assign(scores: Tensor, xyxy: Tensor, centres: Tensor, targets: Targets, min_side: float) -> Assignment:
    """Assign labels to anchors, as YOLOv8's task-aligned assigner does.

    `scores` is (B, classes, anchors), `xyxy` (B, anchors, 4) and `centres` (anchors, 2), in pixels.
    """
    count, shape = len(targets.images), xyxy.shape[:2]
    covered = _covers(targets, centres, min_side)
    overlap = _overlaps(targets, xyxy, covered, fixed_shapes=not xyxy.is_cpu)
    alignment = scores[targets.images, targets.classes].sqrt() * overlap**6
    best = alignment.topk(min(TOP_K, shape[1])).indices
    claims = torch.zeros_like(overlap).scatter_(1, best, 1.0) * covered

    rows = targets.images[:, None].expand_as(overlap)
    number = torch.arange(count, device=xyxy.device, dtype=xyxy.dtype)[:, None]

    def per_image(values: Tensor, reduction: str) -> Tensor:
        return values.new_zeros(shape).scatter_reduce_(0, rows, values, reduction)

    claimed = per_image(claims, "sum")
    # An anchor that several labels claim goes to the first of those that overlap it most.
    is_closest = overlap == per_image(overlap, "amax")[targets.images]
    closest = count - per_image((count - number) * is_closest, "amax")
    positive = claimed > 0
    owner = torch.where(claimed > 1, closest, per_image(claims * number, "sum")).nan_to_num().long().clamp(0, count - 1)

    alignment, overlap = (values.gather(0, owner) * positive for values in (alignment, overlap))
    top_alignment, top_overlap = (
        values.new_zeros(count).scatter_reduce_(0, owner.flatten(), values.flatten(), "amax")[owner]
        for values in (alignment, overlap)
    )
    return Assignment(positive, owner, alignment * top_overlap / (top_alignment + 1e-9))
