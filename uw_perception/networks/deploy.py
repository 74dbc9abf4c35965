"""The form of a network that back ends run, and its exports to ONNX."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from uw_perception.networks.blocks.deformable import DeformableConv
from uw_perception.networks.blocks.gathered import GatheredDeformableConv
from uw_perception.networks.int8 import Int8Conv, heavy_convolutions
from uw_perception.networks.members import Member, load_members
from uw_perception.networks.model_file import ModelFile
from uw_perception.networks.stock import Conv

OPSET = 17  # the first with both GridSample and LayerNormalization
_NEVER = -30.0  # the logit of a class that a member does not give
DTYPES = {"fp32": torch.float32, "fp16": torch.float16}


class _Columns(nn.Module):
    """Puts a member's class outputs in the model's order, with `filler` for the classes that it does not give."""

    order: Tensor

    def __init__(self, member: Member, class_names: tuple[str, ...], filler: float) -> None:
        super().__init__()
        own = member.network.class_names
        self.filler, self.is_needed = filler, not (own == member.gives == class_names)
        order = [own.index(name) if name in member.gives else len(own) for name in class_names]
        self.register_buffer("order", torch.tensor(order), persistent=False)

    def forward(self, classes: Tensor) -> Tensor:
        if not self.is_needed:
            return classes
        return torch.cat([classes, classes[..., :1] * 0 + self.filler], -1).index_select(2, self.order)


class _DeployedMember(nn.Module):
    def __init__(self, member: Member, class_names: tuple[str, ...], dtype: torch.dtype) -> None:
        super().__init__()
        self.network, self.int8_ranges = member.network.fuse().requires_grad_(False).to(dtype), member.int8_ranges
        self.columns = _Columns(member, class_names, _NEVER)
        first: Any = self.network.model[0]
        self.takes_bgr = type(first) is Conv and first.conv.groups == 1
        if self.takes_bgr:
            first.conv.weight.copy_(first.conv.weight.flip(1))

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        maps = self.network.features(images if self.takes_bgr else images.flip(1))
        head: Any = self.network.model[-1]
        boxes, classes = (
            torch.cat([layer(x).permute(0, 2, 3, 1).flatten(1, 2) for layer, x in zip(branch, maps, strict=True)], 1)
            for branch in (head.cv2, head.cv3)
        )
        return boxes.float(), self.columns(classes.float())


class Deployed(nn.Module):
    """A fused model from BGR bytes to raw head outputs; only the few confident anchors are decoded, on the host.

    (B, H, W, 3) uint8 gives box logits (B, anchors, 4 × bins) and class logits (B, anchors, classes), both fp32.
    Anchors run row by row, finest level first, and member by member.
    """

    def __init__(self, model: ModelFile, precision: str = "fp32") -> None:
        super().__init__()
        self.dtype = DTYPES[precision]
        self.members: Any = nn.ModuleList(
            _DeployedMember(one, model.class_names, self.dtype) for one in load_members(model)
        )
        self.eval()

    def forward(self, canvas: Tensor) -> tuple[Tensor, Tensor]:
        # Folding this factor into the weights is slower: without it, OpenVINO transposes the picture twice.
        images = (canvas.to(self.dtype) * (1 / 255)).permute(0, 3, 1, 2)
        boxes, classes = zip(*(member(images) for member in self.members), strict=True)
        return (boxes[0], classes[0]) if len(boxes) == 1 else (torch.cat(boxes, 1), torch.cat(classes, 1))


class _Standalone(nn.Module):
    """A model in YOLOv8's usual layout: RGB from 0 to 1 gives (B, 4 + classes, anchors)."""

    def __init__(self, model: ModelFile) -> None:
        super().__init__()
        members = load_members(model)
        self.networks: Any = nn.ModuleList(member.network.fuse() for member in members)
        self.columns: Any = nn.ModuleList(_Columns(member, model.class_names, 0.0) for member in members)
        for member in members:
            head: Any = member.network.model[-1]
            head.export, head.format = True, "onnx"

    def forward(self, images: Tensor) -> Tensor:
        outputs = [network(images) for network in self.networks]
        if not self.columns[0].is_needed:
            return outputs[0]
        parts = zip(outputs, self.columns, strict=True)
        return torch.cat(
            [torch.cat([one[:, :4], order(one[:, 4:].transpose(1, 2)).transpose(1, 2)], 1) for one, order in parts], 2
        )


def channels_last(model: ModelFile, precision: str, device: str) -> Deployed:
    """`Deployed` on a GPU, in the memory layout that its convolutions are fastest in."""
    deployed = Deployed(model, precision)
    deployed.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    return deployed


def _export(module: nn.Module, example: Tensor, path: Path, names: list[str], **options: Any) -> None:
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        options |= {"input_names": names[:1], "output_names": names[1:], "opset_version": OPSET, "dynamo": False}
        torch.onnx.export(module.eval(), (example,), str(path), **options)


def _replace(root: nn.Module, name: str, module: nn.Module) -> None:
    parent, _, child = name.rpartition(".")
    setattr(root.get_submodule(parent), child, module)


def export_for_cpu(model: ModelFile, int8: bool, path: Path) -> None:
    """Write `Deployed` with a free batch, height and width, so that a new frame size needs no torch."""
    deployed = Deployed(model)
    for member in deployed.members:
        for name, conv in heavy_convolutions(member.network).items():
            if int8 and name in member.int8_ranges:
                _replace(member.network, name, Int8Conv(conv, *member.int8_ranges[name]))
    for name, module in list(deployed.named_modules()):
        if isinstance(module, DeformableConv):
            _replace(deployed, name, GatheredDeformableConv(module))
    example = torch.zeros(1, 6 * model.padding, 10 * model.padding, 3, dtype=torch.uint8)
    free = {"canvas": {0: "batch", 1: "height", 2: "width"}}
    _export(deployed, example, path, ["canvas", "boxes", "classes"], dynamic_axes=free)


def export_typed(model: ModelFile, precision: str, shape: tuple[int, int, int], path: Path) -> None:
    """Write `Deployed` for one shape, with each tensor in the type in which it must be computed."""
    _export(Deployed(model, precision), torch.zeros(*shape, 3, dtype=torch.uint8), path, ["canvas", "boxes", "classes"])


def export_standalone(model: ModelFile, path: Path, canvas_hw: tuple[int, int]) -> None:
    """Write ONNX for other programs, in YOLOv8's usual layout: RGB from 0 to 1 in, (1, 4 + classes, anchors) out."""
    import onnx

    _export(_Standalone(model), torch.zeros(1, 3, *canvas_hw), path, ["images", "output0"])
    graph = onnx.load(path)
    described = {
        "names": dict(enumerate(model.class_names)),
        "imgsz": list(canvas_hw),
        "stride": model.padding,
        "task": "detect",
        "batch": 1,
    }
    onnx.helper.set_model_props(graph, {key: str(value) for key, value in described.items()})
    onnx.save(graph, path)
