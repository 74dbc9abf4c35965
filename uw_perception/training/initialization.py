"""The network that training starts from."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from uw_perception.core.defaults import DEFAULT_MODEL
from uw_perception.core.detections import class_key
from uw_perception.core.errors import ModelError
from uw_perception.networks.architecture import Architecture, checked, load_architecture
from uw_perception.networks.module_tree import all_modules, is_fused
from uw_perception.networks.network import Network
from uw_perception.training.recipe import Recipe


def choose_architecture(recipe: Recipe, start: Network | None) -> Architecture:
    """The recipe's architecture, or else the starting network's, or else the default one."""
    if start and any(is_fused(tree) for _, tree in all_modules(start.architecture.get("modules", []))):
        raise ModelError(
            f"Cannot train from {recipe.start}: it was saved after fuse(), which removes the BatchNorm layers. "
            "Use the best.pt or last.pt that training wrote."
        )
    if isinstance(recipe.architecture, dict):
        return checked(recipe.architecture)
    if recipe.architecture or start is None:
        return load_architecture(str(recipe.architecture or DEFAULT_MODEL))
    if "ultralytics" in start.architecture:  # YOLO26's second head serves only detection without NMS
        return {"ultralytics": start.architecture["ultralytics"] | {"end2end": False}}
    return start.architecture


def _class_layers(network: Network) -> set[str]:
    head: Any = network.model[-1]
    outputs = {id(parameter) for branch in head.cv3 for parameter in branch[-1].parameters()}
    return {name for name, parameter in network.named_parameters() if id(parameter) in outputs}


@torch.no_grad()
def starting_network(
    architecture: Architecture, class_names: Sequence[str], start: Network | None
) -> tuple[Network, str]:
    """Take over every tensor whose name and shape match, and the output rows of classes with the same name.

    The text says what was taken.
    """
    network = Network(architecture, class_names)
    if start is None:
        return network, "no weights"
    source, by_class = start.state_dict(), _class_layers(network)
    rows = {class_key(name): row for row, name in enumerate(start.class_names)}
    shared = {row: rows[class_key(name)] for row, name in enumerate(class_names) if class_key(name) in rows}
    kept, taken = [], 0
    for name, tensor in network.state_dict().items():
        if name in by_class:
            if name in source and source[name].shape[1:] == tensor.shape[1:]:
                tensor[list(shared)] = source[name][list(shared.values())]
                kept += [class_names[row] for row in shared if tensor.ndim > 1]
        elif name in source and source[name].shape == tensor.shape:
            taken += tensor.copy_(source[name]).numel()
    share = taken / sum(tensor.numel() for tensor in network.state_dict().values())
    return network, f"{share:.0%} of the weights, and the classes {', '.join(dict.fromkeys(kept)) or '(none)'}"
