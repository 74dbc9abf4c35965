"""Grad-CAM (Selvaraju et al. 2017), which the DSW paper uses to show what SimAM changes."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from uw_perception.core.errors import ConfigError
from uw_perception.core.frames import Image
from uw_perception.networks.network import Network, as_input

SIMAM_LAYERS = {"before-simam": "9.cv2", "after-simam": "9.simam"}


def default_layers(network: Network) -> list[str]:
    """The layers to explain: before and after SimAM if the network has it, and otherwise layer 9."""
    return list(SIMAM_LAYERS) if "9.simam" in dict(network.model.named_modules()) else ["9"]


def grad_cam(
    network: Network, canvas: Image, class_id: int, layers: Sequence[str], confidence: float, *, pooled: bool = False
) -> list[NDArray[np.float32]]:
    """For each layer, a map from 0 to 1 of the canvas's size: where it speaks for the class's confident anchors.

    If no anchor is above `confidence`, the best one is explained. Each cell is weighted by its own gradient. The
    original, `pooled`, averages gradients over the picture, which suits a classifier but often leaves a detector's
    map blank.
    """
    modules = dict(network.model.named_modules())
    usage = f"Give a number from 0 to {len(network.model) - 2}, or a part such as 9.cv2."
    outputs: dict[str, Any] = {}
    if unknown := [name for name in layers if SIMAM_LAYERS.get(name, name) not in modules]:
        raise ConfigError(f"This model has no layer {unknown[0]}. {usage}")

    def keep(name: str, _module: object, _inputs: object, output: object) -> None:
        outputs[name] = output

    hooks = [
        modules[SIMAM_LAYERS.get(name, name)].register_forward_hook(functools.partial(keep, name)) for name in layers
    ]
    _, raw = network(as_input(canvas).requires_grad_())
    for hook in hooks:
        hook.remove()
    logits = raw.get("one2many", raw)["scores"][0, class_id]
    target = logits[(logits.sigmoid() > confidence) | (logits == logits.max())].sum()
    maps = []
    for name in layers:
        output, gradient = outputs.get(name), None
        if isinstance(output, Tensor) and output.ndim == 4 and len(output) == 1 and output.requires_grad:
            (gradient,) = torch.autograd.grad(target, output, retain_graph=True, allow_unused=True)
        if output is None or gradient is None:
            raise ConfigError(f"The layer {name} is not a feature map that the class scores depend on. {usage}")
        evidence = (gradient.mean((2, 3), keepdim=True) if pooled else gradient) * output.detach()
        heat = evidence.sum(1, keepdim=True).relu() if pooled else evidence.relu().sum(1, keepdim=True)
        heat = torch.nn.functional.interpolate(heat, canvas.shape[:2], mode="bilinear")[0, 0]
        maps.append((heat / heat.max().clamp(min=1e-12)).numpy())
    return maps
