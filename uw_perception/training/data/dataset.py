"""Read a user's labelled sets, join them by class name, and split each into training and validation."""

from __future__ import annotations

import collections
import functools
import itertools
import math
import statistics
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any

from uw_perception.core.detections import distinct_names
from uw_perception.core.errors import ConfigError, SourceError
from uw_perception.core.frames import Frame
from uw_perception.core.tile_setting import AUTO
from uw_perception.datasets.classes import ClassMatch
from uw_perception.datasets.discovery import open_ground_truth
from uw_perception.datasets.ground_truth import GroundTruth
from uw_perception.datasets.label import Label
from uw_perception.evaluation.empty_frames import NoAnimals
from uw_perception.inference.tiles.sizing import is_large
from uw_perception.inference.tiles.tally import TileTally
from uw_perception.sources.any_source import open_source
from uw_perception.sources.source import Source
from uw_perception.sources.splits import find_splits
from uw_perception.sources.stills import Stills
from uw_perception.training.data.cutting import cut, tile_of, tiles_by_size
from uw_perception.training.data.options import ALL, DataOptions, TrainingSet
from uw_perception.training.data.samples import Sample, SampleStore, StoredFrames

VALID_SHARE = 0.2
_DIVE_SHARES = (0.05, 0.4)
MAX_BACKGROUND_FRAMES = 1000  # of a video or bag
BACKGROUND_SHARE = 0.25  # of the labelled pictures: the most that backgrounds without a weight add to an epoch
COUNTED_AS_IMAGES = "Each tile counts as an image here, so an animal where tiles overlap counts more than once."


@dataclass(frozen=True)
class Subset:
    """One set's samples. `known` has the classes of which every animal in them is labelled.

    `tiles` says which tiles its pictures were cut into, as `metrics.json` does.
    """

    name: str
    train: list[Sample]
    valid: list[Sample]
    split_rule: str
    timed: bool
    unlabelled: int
    notes: list[str]
    known: tuple[str, ...] = ()
    weight: float = 1.0
    tiles: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Dataset:
    """A run's sets. `class_names` has the classes with a training box, and `unboxed` the other listed ones."""

    class_names: tuple[str, ...]
    unboxed: tuple[str, ...]
    store: SampleStore
    sets: list[Subset]

    @property
    def name(self) -> str:
        return ", ".join(one.name for one in self.sets)

    @functools.cached_property
    def train(self) -> list[Sample]:
        return [sample for one in self.sets for sample in one.train]

    @functools.cached_property
    def valid(self) -> list[Sample]:
        return [sample for one in self.sets for sample in one.valid]

    def validation(self, subset: Subset) -> StoredFrames:
        return StoredFrames(f"{subset.name} (validation)", self.store, subset.valid, subset.timed)


def box_counts(samples: Iterable[Sample]) -> collections.Counter[str]:
    """The number of boxes of each class."""
    return collections.Counter(name for sample in samples for name in sample.label.objects.labels)


def divide(samples: list[Sample]) -> tuple[list[Sample], list[Sample], str]:
    """Hold out the last dives, or the last stretch: frames picked at random would repeat their neighbours."""
    if len(samples) < 2:
        raise SourceError(f"Training needs at least 2 labelled images, not {len(samples)}.")
    folders = [PurePosixPath(sample.name).parent for sample in samples]
    boundaries = [index for index, (before, after) in enumerate(itertools.pairwise(folders), 1) if before != after]
    ideal = min(len(samples) - 1, round(len(samples) * (1 - VALID_SHARE)))
    end = min(boundaries, key=lambda index: abs(index - ideal), default=0)
    if _DIVE_SHARES[0] <= 1 - end / len(samples) <= _DIVE_SHARES[1]:
        return samples[:end], samples[end:], f"by dive: the folders from {folders[end]} on"
    return samples[:ideal], samples[ideal:], f"by time: the images from {samples[ideal].name} on"


def _parts(options: TrainingSet) -> list[Source]:
    """The training source, and the validation source if the data has one. A test split is never read."""
    source = open_source(options.data, topic=options.topic)
    if not isinstance(source, Stills) or source.files == [Path(options.data).expanduser()]:
        return [source]
    splits = find_splits(source.path)
    valid, train = (splits[name] if name in splits else None for name in ("valid", "train"))  # noqa: SIM401
    train = train or splits.get("all")
    if train and valid:
        held_out = set(valid)
        if rest := [file for file in train if file not in held_out]:
            return [Stills(source.path, rest), Stills(source.path, valid)]
    return [Stills(source.path, train or valid or [])]


class _Background(NoAnimals):
    """Footage without animals. Of a long recording, only frames at even steps are taken."""

    def frames(self) -> Iterator[tuple[Frame, Label | None]]:
        count = (self.source.count or sum(1 for _ in self.source)) if self.source.timed else 1
        step = max(1, math.ceil(count / MAX_BACKGROUND_FRAMES))
        return ((frame, None if frame.index % step else label) for frame, label in super().frames())


def _truths(options: TrainingSet) -> list[GroundTruth]:
    if options.background:
        return [_Background(source) for source in _parts(options)]
    labels = Path(options.labels) if options.labels else None
    return [open_ground_truth(part, labels, topic=options.truth_topic, match=options.match) for part in _parts(options)]


def _read(truths: Sequence[GroundTruth], add: Callable[[GroundTruth], list[Sample]]) -> Subset:
    first, *other = map(add, truths)
    source = truths[0].source
    if isinstance(truths[0], _Background) and len(first) == 1 and not other:
        train, valid, rule = first, list[Sample](), "not at all"
    else:
        train, valid, rule = (first, other[0], "as given") if other else divide(first)
    notes = [note for truth in truths for note in truth.source.notes]
    return Subset(source.name, train, valid, rule, source.timed, sum(truth.unlabelled for truth in truths), notes)


def _in_tiles(
    subsets: Sequence[Subset], truths: Sequence[Sequence[GroundTruth]], store: SampleStore, setting: str, size: int
) -> Iterator[Subset]:
    """The sets with their large pictures of small animals cut up. They are split already, so none is on both sides.

    Only training labels decide. Pictures of a size that has none, such as backgrounds, get the others' usual tile.
    """
    choices = [tiles_by_size(subset.train, size) for subset in subsets]
    chosen = [tile for choice in choices for tile in choice.values() if tile]
    usual = statistics.median_low(chosen) if chosen else None
    for subset, parts, by_size in zip(subsets, truths, choices, strict=True):
        train, valid = (
            [tile_of(one, setting, size, by_size, usual) for one in side] for side in (subset.train, subset.valid)
        )
        tally = TileTally()
        for sample, tile in zip(subset.train + subset.valid, train + valid, strict=True):
            if tile or (setting == AUTO and is_large(sample.size_wh, size)):
                tally.counts[tile] += 1
        yield replace(
            subset,
            train=cut(store, parts[0].source, subset.train, train, training=True),
            valid=cut(store, parts[-1].source, subset.valid, valid, training=False),
            timed=subset.timed and not any(valid),
            notes=[*subset.notes, *tally.sentences(setting), *[COUNTED_AS_IMAGES] * any(train + valid)],
            tiles=tally.as_metrics(setting),
        )


def _known(subset: Subset, options: TrainingSet, listed: Sequence[str], classes: ClassMatch) -> tuple[str, ...]:
    """The classes that a set has boxes of, or declares absent. Labels without any box declare those that they list."""
    if options.background or ALL in options.absent:
        return classes.names
    if unknown := classes.unscored(options.absent):
        raise ConfigError(
            f"--absent names {', '.join(unknown)}, but the sets have boxes of {', '.join(classes.names)}."
        )
    boxed = list(box_counts([*subset.train, *subset.valid]))
    others = classes.undetectable([*(boxed or listed), *options.absent])
    return tuple(name for name in classes.names if name not in others)


def _renumbered(samples: list[Sample], classes: ClassMatch, known: tuple[str, ...]) -> list[Sample]:
    unknown = tuple(number for number, name in enumerate(classes.names) if name not in known)
    labels = (sample.label for sample in samples)
    labels = (
        replace(one, objects=classes.apply(one.objects), crowds=one.crowds and classes.apply(one.crowds))
        for one in labels
    )
    return [replace(sample, label=label, unknown=unknown) for sample, label in zip(samples, labels, strict=True)]


def _weights(subsets: Sequence[Subset], sets: Sequence[TrainingSet]) -> list[float]:
    sizes = [(len(subset.train), one) for subset, one in zip(subsets, sets, strict=True)]
    labelled = sum(size * (one.weight or 1) for size, one in sizes if not one.background)
    backgrounds = sum(size for size, one in sizes if one.background and not one.weight)
    share = min(1.0, BACKGROUND_SHARE * labelled / max(1, backgrounds))
    return [one.weight or (share if one.background else 1.0) for one in sets]


def load_dataset(
    options: DataOptions, image_size: int, scratch: Path, progress: Callable[[int | None], Callable[[], object]]
) -> Dataset:
    """Decode the labelled frames into a store in the folder `scratch`, and split them.

    `progress` is told the number of frames, and returns what to call after each.
    """
    truths = [_truths(one) for one in options.sets]
    listed = ClassMatch(
        distinct_names(name for first, *_ in truths for name in first.names), options.class_map, options.classes
    )
    on_frame = progress(sum(truth.source.count or 0 for parts in truths for truth in parts) or None)
    store = SampleStore(scratch, image_size)
    subsets = [_read(parts, lambda truth: store.add(truth, listed, on_frame)) for parts in truths]
    subsets = list(_in_tiles(subsets, truths, store, options.tiles, image_size))
    boxed = box_counts(sample for subset in subsets for sample in subset.train)
    if not boxed or not any(boxed.keys() & box_counts(subset.valid) for subset in subsets):
        raise SourceError(
            f"The {'validation' if boxed else 'training'} images (split {subsets[0].split_rule}) have no labelled "
            "objects. Label more, or give train and valid folders."
        )
    names = tuple(name for name in listed.names if name in boxed or options.unboxed_too)
    classes, names_used, joined = ClassMatch(names, options.class_map), collections.Counter[str](), []
    for subset, one, parts, weight in zip(subsets, options.sets, truths, _weights(subsets, options.sets), strict=True):
        known = _known(subset, one, parts[0].names, classes)
        train, valid = (_renumbered(samples, ClassMatch(names), known) for samples in (subset.train, subset.valid))
        names_used[subset.name] += 1
        name = subset.name + (f" {names_used[subset.name]}" if names_used[subset.name] > 1 else "")
        joined.append(replace(subset, name=name, train=train, valid=valid, known=known, weight=weight))
    return Dataset(names, tuple(name for name in listed.names if name not in names), store, joined)
