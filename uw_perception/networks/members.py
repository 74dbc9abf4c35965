"""A model of several networks side by side, each of which gives some of its classes.

That is how a class is added without the data of the old ones: the old network is kept as it is. In the file, member N's
tensors and int8 ranges have the prefix `members.N.`, and the members' anchors follow one another.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import safetensors.torch

from uw_perception.core.errors import ModelError
from uw_perception.networks.int8 import Ranges
from uw_perception.networks.model_file import ModelFile
from uw_perception.networks.network import Network, load_network, network_with_weights, stored_tensors, write_model

Value = TypeVar("Value")


class Member(NamedTuple):
    """A network, those of its classes that the model takes from it, and its ranges for int8."""

    network: Network
    gives: tuple[str, ...]
    int8_ranges: Ranges


def _own(values: Mapping[str, Value], number: int) -> dict[str, Value]:
    prefix = f"members.{number}."
    return {name.removeprefix(prefix): value for name, value in values.items() if name.startswith(prefix)}


def box_bins(network: Network) -> int:
    """The number of bins in which a network gives each side of a box. A model's members must agree in it."""
    head: Any = network.model[-1]
    return int(head.reg_max)


def load_members(model: ModelFile) -> list[Member]:
    """The networks of any model, as `load_network` gives them. Most models have one."""
    if "members" not in model.architecture:
        return [Member(load_network(model), model.class_names, model.int8_ranges)]
    try:
        weights = safetensors.torch.load(model.content())
        members = [
            Member(
                network_with_weights(one["architecture"], one["class_names"], _own(weights, number)),
                tuple(one["gives"]),
                _own(model.int8_ranges, number),
            )
            for number, one in enumerate(model.architecture["members"])
        ]
        strides = tuple(stride for member in members for stride in member.network.strides)
        given = sorted(name for member in members for name in member.gives)
        if (strides, given) != (model.strides, sorted(model.class_names)):
            raise ModelError("its networks do not have the strides and classes that it lists. Copy it again.")
        if len({box_bins(member.network) for member in members}) > 1:
            raise ModelError("its networks give boxes in different forms. Copy it again.")
    except ModelError as error:
        raise ModelError(f"Cannot use {model.path}: {error}") from error
    return members


def save_members(
    members: Sequence[Member], class_names: Sequence[str], path: Path, *, image_size: int, provenance: Mapping[str, Any]
) -> None:
    """Write a model file of format 3. `class_names` puts the classes that the members give in order."""
    tensors, ranges, parts = dict[str, Any](), dict[str, Any](), []
    for number, (network, gives, own_ranges) in enumerate(members):
        tensors |= {f"members.{number}.{name}": tensor for name, tensor in stored_tensors(network).items()}
        ranges |= {f"members.{number}.{name}": limits for name, limits in own_ranges.items()}
        parts.append({"architecture": network.architecture, "class_names": network.class_names, "gives": gives})
    description = {
        "format_version": 3,
        "architecture": {"members": parts},
        "class_names": class_names,
        "image_size": image_size,
        "strides": [stride for member in members for stride in member.network.strides],
        "provenance": provenance,
        "int8_ranges": ranges,
    }
    write_model(path, tensors, description)
