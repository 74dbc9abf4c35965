"""YOLOv8's detection loss with a choice of box term. Masks replace indexing, so nothing waits for the host."""

from __future__ import annotations

import torch
from torch import Tensor, nn

from uw_perception.inference.postprocess import anchor_table
from uw_perception.training.losses.assigner import Targets, assign
from uw_perception.training.losses.box import BoxLoss

TERMS = ("box", "class", "dfl")
BOX_GAIN, CLASS_GAIN, DFL_GAIN = 7.5, 0.5, 1.5


class DetectionLoss(nn.Module):
    """YOLOv8's loss for one canvas size, with a choice of box term."""

    centres: Tensor
    steps: Tensor
    size: Tensor

    def __init__(self, box_loss: str, canvas_hw: tuple[int, int], strides: tuple[int, ...]) -> None:
        super().__init__()
        self.box_loss = BoxLoss(box_loss)
        self.min_side = strides[min(1, len(strides) - 1)]
        self.diagonal = canvas_hw[0] ** 2 + canvas_hw[1] ** 2
        centres, steps = anchor_table(canvas_hw, strides)
        for name, values in {"centres": centres, "steps": steps, "size": canvas_hw[::-1] * 2}.items():
            self.register_buffer(name, torch.tensor(values, dtype=torch.float32), persistent=False)

    def forward(
        self, box_logits: Tensor, class_logits: Tensor, targets: Targets, known: Tensor | None = None
    ) -> Tensor:
        """The head's (B, 4 × bins, anchors) and (B, classes, anchors) give the three weighted `TERMS`.

        Where `known` is 0, a class costs nothing, except on an animal that is labelled as another.
        """
        sides, class_logits = box_logits.float().unflatten(1, (4, -1)), class_logits.float()
        bins, stride = sides.shape[2], self.steps[:, 2:3]
        ruler = torch.arange(bins, device=sides.device).view(-1, 1)
        log_shares = sides.log_softmax(2)
        distances = (sides[:, :, 0] if bins == 1 else (log_shares.exp() * ruler).sum(2)).transpose(1, 2)
        xyxy = self.centres + self.steps * distances

        positive, owner, quality = assign(
            class_logits.detach().sigmoid(), xyxy.detach(), self.centres[:, :2], targets, self.min_side
        )
        wanted = torch.zeros_like(class_logits).scatter_(1, targets.classes[owner][:, None], quality[:, None])
        counted = None if known is None else known.maximum(positive[:, None].to(known.dtype))
        class_term = nn.functional.binary_cross_entropy_with_logits(class_logits, wanted, counted, reduction="sum")

        # Anchors without a label compare a harmless box with itself: a NaN there would survive its zero weight.
        target = torch.where(positive[..., None], targets.xyxy[owner], self.centres + self.steps)
        xyxy = torch.where(positive[..., None], xyxy, target)
        box_term = self.box_loss(xyxy / stride, target / stride, positive, self.diagonal / stride[:, 0].square())

        true_distances = (target - self.centres) / self.steps
        if bins == 1:  # YOLO26 predicts distances directly
            side_term = ((distances - true_distances).abs() * stride / self.size).mean(2)
        else:
            position = true_distances.clamp(0, bins - 1.01).transpose(1, 2)[:, :, None]
            side_term = -((1 - (position - ruler).abs()).clamp(min=0) * log_shares).sum(2).mean(1)
        terms = [BOX_GAIN * (box_term * quality).sum(), CLASS_GAIN * class_term, DFL_GAIN * (side_term * quality).sum()]
        return torch.stack(terms) / quality.sum().clamp(min=1)
