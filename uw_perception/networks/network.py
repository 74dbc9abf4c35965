"""Build a torch network from an architecture, and move it to and from a model file."""

from __future__ import annotations

import copy
import json
from collections.abc import Callable, Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import yaml
from torch import Tensor, nn

from uw_perception.core.errors import ModelError
from uw_perception.core.frames import Image
from uw_perception.networks.architecture import Architecture, checked_stored
from uw_perception.networks.assembly import assemble, head_inputs, trial_strides
from uw_perception.networks.blocks.deformable import C2fDCN
from uw_perception.networks.blocks.fusion import Fusion
from uw_perception.networks.blocks.lark import LarK
from uw_perception.networks.blocks.pooling import SPPFCSPCEMA, SPPFSimAM
from uw_perception.networks.blocks.swin import C2fSTR
from uw_perception.networks.model_file import METADATA_KEY, ModelFile, padding_for
from uw_perception.networks.module_tree import Tree, sources
from uw_perception.networks.stock import BaseModel, DetectionModel, initialize_weights, parse_model
from uw_perception.system.files import atomic_path

FUSION_WIDTH = 512  # before the size's multiplier; the same in all four layers


def _block(name: str, layer: int, stock: Any) -> nn.Module:
    """The block `name`, as wide and as deep as the stock C2f or SPPF that it replaces."""
    widths = stock.cv1.conv.in_channels, stock.cv2.conv.out_channels
    makers: dict[str, Callable[[], nn.Module]] = {
        "lark": lambda: nn.Sequential(*(LarK(widths[1], 11 if layer <= 4 else 13) for _ in stock.m)),
        "swin": lambda: C2fSTR(*widths, len(stock.m)),
        "deformable": lambda: C2fDCN(*widths, len(stock.m)),
        "fusion": lambda: Fusion(*widths),
        "sppfcspc_ema": lambda: SPPFCSPCEMA(*widths),
        "sppf_simam": lambda: SPPFSimAM(*widths),
    }
    return makers[name]()


def _skeleton(architecture: Architecture) -> dict[str, Any]:
    """Ultralytics' YOLOv8 table, with the widths that the replacement blocks will have."""
    table: dict[str, Any] = yaml.safe_load((resources.files("ultralytics") / "cfg/models/v8/yolov8.yaml").read_bytes())
    rows = table["backbone"] + table["head"]
    for layer, block in architecture["blocks"].items():
        if block == "fusion":
            rows[layer][3][0] = FUSION_WIDTH
    return table | {"scale": architecture["size"]}


class Network(DetectionModel):
    """An Ultralytics detection model with our blocks in it. It takes RGB from 0 to 1."""

    def __init__(self, architecture: Architecture, class_names: Sequence[str]) -> None:
        architecture = checked_stored(architecture)
        if "modules" in architecture:
            self._assemble(architecture["modules"], len(class_names))
        elif "ultralytics" in architecture:
            table = architecture["ultralytics"] | {"nc": len(class_names)}
            with torch.device("meta"):
                trial_strides(parse_model(copy.deepcopy(table), 3, verbose=False)[0])
            super().__init__(copy.deepcopy(table), verbose=False)
        else:
            super().__init__(_skeleton(architecture) | {"nc": len(class_names)}, verbose=False)
            self._replace_blocks(architecture["blocks"])
        self.architecture = architecture
        self.class_names = tuple(class_names)
        self.names = dict(enumerate(class_names))

    def _assemble(self, layers: list[Tree], classes: int) -> None:
        BaseModel.__init__(self)
        with torch.device("meta"):
            self.model = assemble(layers, classes)
            strides = trial_strides(self.fuse().model)
        self.model = assemble(layers, classes)
        self.save = sorted(
            {source % index for index, layer in enumerate(layers) for source in sources(layer) if source != -1}
        )
        head: Any = self.model[-1]
        self.stride = head.stride = torch.tensor(strides, dtype=torch.float32)
        head.bias_init()
        self.train()

    def _replace_blocks(self, blocks: Mapping[int, str]) -> None:
        for layer, name in blocks.items():
            stock = self.model[layer]
            block: Any = _block(name, layer, stock)
            block.i, block.f, block.type, block.np = layer, stock.f, name, sum(p.numel() for p in block.parameters())
            self.model[layer] = block
        initialize_weights(self)

    @property
    def strides(self) -> tuple[int, ...]:
        return tuple(self.stride.int().tolist())

    @property
    def padding(self) -> int:
        return padding_for(self.strides)

    def fuse(self, verbose: bool = False, imgsz: int = 640) -> Network:
        """Fold every BN and parallel branch for inference. The network can no longer be trained or saved."""
        self.eval()
        super().fuse(verbose=False)
        for module in list(self.modules()):
            if isinstance(module, LarK):
                module.fuse()
        return self

    def is_fused(self) -> bool:
        return not any(isinstance(module, nn.BatchNorm2d) for module in self.modules())

    def features(self, images: Tensor) -> list[Tensor]:
        """The maps that the head reads, finest first."""
        return head_inputs(self.model, images)


def as_input(canvas: Image) -> Tensor:
    """One BGR picture as a `Network` takes it."""
    return torch.from_numpy(canvas).flip(2).permute(2, 0, 1)[None] / 255


def network_with_weights(
    architecture: Architecture, class_names: Sequence[str], weights: Mapping[str, Tensor]
) -> Network:
    """A network in evaluation mode. Messages complete "Cannot use FILE: "."""
    try:
        network = Network(architecture, class_names)
        network.load_state_dict(weights)
    except ModelError:
        raise
    except Exception as error:  # layers that do not fit together can raise anything
        raise ModelError(f"its weights do not fit its architecture ({' '.join(str(error).split()):.300}).") from error
    if any(name.endswith("running_var") and (tensor < 0).any() for name, tensor in weights.items()):
        raise ModelError("it has negative variances, so it is damaged. Copy it again.")
    if not all(tensor.isfinite().all() for tensor in weights.values()):
        raise ModelError("its weights hold NaN or infinity: the training run diverged.")
    return network.eval()


def with_strides(network: Network, strides: list[int]) -> Network:
    """The network, provided that it has the strides with which its file says that boxes are decoded."""
    if list(network.strides) != strides:
        raise ModelError(f"it gives its strides as {strides!s:.80}, but its layers have {list(network.strides)}.")
    return network


def load_network(model: ModelFile) -> Network:
    """The model's network in training form, in fp32 and evaluation mode."""
    try:
        weights = safetensors.torch.load(model.content())
        return with_strides(network_with_weights(model.architecture, model.class_names, weights), list(model.strides))
    except ModelError as error:
        raise ModelError(f"Cannot use {model.path}: {error}") from error


def stored_tensors(network: Network, *, half: bool = True) -> dict[str, Tensor]:
    """A network's tensors. With `half` they are fp16, except BN variances, which can be too small for it."""
    return {
        name: (tensor.half() if half and tensor.is_floating_point() and not name.endswith("running_var") else tensor)
        .cpu()
        .contiguous()
        for name, tensor in network.state_dict().items()
    }


def write_model(path: Path, tensors: dict[str, Tensor], description: Mapping[str, Any]) -> None:
    """Replace a model file."""
    with atomic_path(path) as scratch:
        scratch.write_bytes(safetensors.torch.save(tensors, {METADATA_KEY: json.dumps(description)}))


def save_network(
    network: Network,
    path: Path,
    *,
    image_size: int,
    provenance: Mapping[str, Any],
    int8_ranges: Mapping[str, tuple[float, float]] | None = None,
    half: bool = True,
) -> None:
    """Write a model file of one network, in the oldest format that can hold it."""
    description = {
        "format_version": 2 if "modules" in network.architecture else 1,
        "architecture": network.architecture,
        "class_names": network.class_names,
        "image_size": image_size,
        "strides": network.strides,
        "provenance": provenance,
        "int8_ranges": int8_ranges or {},
    }
    write_model(path, stored_tensors(network, half=half), description)
