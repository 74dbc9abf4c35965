"""Keep the starting model's classes that the data cannot teach, by keeping its network beside the trained one.

Trained on other pictures, a network forgets them within minutes, even if it is never told that they are absent.
"""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path

from uw_perception.core.detections import class_key
from uw_perception.core.errors import ConfigError
from uw_perception.datasets.classes import ClassMatch
from uw_perception.evaluation.metrics import FEW_BOXES
from uw_perception.networks.members import Member, box_bins, load_members, save_members
from uw_perception.networks.model_file import MAX_MEMBERS, ModelFile, open_model
from uw_perception.networks.network import Network
from uw_perception.training.data.dataset import Dataset, box_counts

KEPT = "kept.safetensors"
_RARE_SHARE = 0.03
_OTHERWISE = "Add data for those classes, which gives one network, or drop them with --no-keep-classes."


def nearest_member(members: list[Member], dataset: Dataset) -> Network:
    """The network to train from: the first of those that give the most of the data's classes."""
    taught = set(map(class_key, dataset.class_names))
    return max(members, key=lambda member: len(taught.intersection(map(class_key, member.gives)))).network


def classes_to_keep(start: ModelFile, dataset: Dataset, class_map: Mapping[str, str]) -> list[str]:
    """Those with too few training boxes to be learnt again. Where no class is added, only those that are rare too."""
    counts, classes = box_counts(dataset.train), ClassMatch(dataset.class_names, class_map)
    enough = FEW_BOXES if classes.undetectable(start.class_names) else min(FEW_BOXES, _RARE_SHARE * counts.total())
    plenty = ClassMatch([name for name, count in counts.items() if count >= enough], class_map)
    return plenty.unscored(dict.fromkeys(start.class_names))


def set_aside(start: ModelFile, members: list[Member], names: list[str], trained: Network, folder: Path) -> None:
    """Write the networks that give these classes into the run, since the start may be gone when it is resumed."""
    kept = [one._replace(gives=gives) for one in members if (gives := tuple(n for n in names if n in one.gives))]
    listing = f"{start.name}'s classes {', '.join(names):.200}"
    if len(kept) >= MAX_MEMBERS:
        raise ConfigError(f"Keeping {listing} would take more than {MAX_MEMBERS} networks. {_OTHERWISE}")
    if box_bins(trained) != box_bins(kept[0].network):
        raise ConfigError(f"This architecture gives boxes in another form, so it cannot keep {listing}. {_OTHERWISE}")
    save_members(kept, names, folder / KEPT, image_size=start.image_size, provenance=start.provenance)


def join(path: Path, kept: ModelFile) -> None:
    """Put the kept classes into a trained model's file, before its own, unless they are there."""
    trained = open_model(path)
    if "members" in trained.architecture:
        return
    taken = set(map(class_key, kept.class_names))
    own = tuple(name for name in trained.class_names if class_key(name) not in taken)
    members = [*load_members(kept), load_members(trained)[0]._replace(gives=own)]
    save_members(members, kept.class_names + own, path, image_size=trained.image_size, provenance=trained.provenance)
