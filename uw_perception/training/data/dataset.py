"""Read a user's labelled data, split it into training and validation, and describe it."""

from __future__ import annotations

import collections
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

import numpy as np

from uw_perception.core.errors import SourceError
from uw_perception.datasets.classes import ClassMatch
from uw_perception.datasets.discovery import open_ground_truth
from uw_perception.evaluation.metrics import FEW_BOXES
from uw_perception.imaging.similarity import signature
from uw_perception.sources.any_source import open_source
from uw_perception.sources.source import Source
from uw_perception.sources.splits import find_splits
from uw_perception.sources.stills import Stills
from uw_perception.training.data.samples import Sample, SampleStore, StoredFrames

VALID_SHARE = 0.2
_DIVE_SHARES = (0.05, 0.4)
SIMILAR = 0.58
_NAMED = 5


@dataclass(frozen=True)
class DataOptions:
    """Where the labelled data is and how to read it, as the checkpoint stores it."""

    data: str
    labels: str | None = None
    topic: str | None = None
    truth_topic: str | None = None
    match: str = "auto"
    class_map: Mapping[str, str] = field(default_factory=dict)
    classes: Sequence[str] = ()


@dataclass(frozen=True)
class Dataset:
    """Labelled samples, split into training and validation."""

    name: str
    class_names: tuple[str, ...]
    store: SampleStore
    train: list[Sample]
    valid: list[Sample]
    split_rule: str
    timed: bool
    unlabelled: int
    notes: list[str]

    def validation(self) -> StoredFrames:
        return StoredFrames(f"{self.name} (validation)", self.store, self.valid, self.timed)


def divide(samples: list[Sample]) -> tuple[list[Sample], list[Sample], str]:
    """Hold out the last dives, or the last stretch: frames picked at random would repeat their neighbours."""
    if len(samples) < 2:
        raise SourceError(f"Training needs at least 2 labelled images, not {len(samples)}.")
    folders = [PurePosixPath(sample.name).parent for sample in samples]
    boundaries = [index for index, (before, after) in enumerate(itertools.pairwise(folders), 1) if before != after]
    ideal = min(len(samples) - 1, round(len(samples) * (1 - VALID_SHARE)))
    cut = min(boundaries, key=lambda index: abs(index - ideal), default=0)
    if _DIVE_SHARES[0] <= 1 - cut / len(samples) <= _DIVE_SHARES[1]:
        return samples[:cut], samples[cut:], f"by dive: the folders from {folders[cut]} on"
    return samples[:ideal], samples[ideal:], f"by time: the images from {samples[ideal].name} on"


def _parts(options: DataOptions) -> list[Source]:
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


def load_dataset(
    options: DataOptions, image_size: int, scratch: Path, progress: Callable[[int | None], Callable[[], object]]
) -> Dataset:
    """Decode the labelled frames into a store in the folder `scratch`, and split them.

    `progress` is told the number of frames, and returns what to call after each.
    """
    sources, labels = _parts(options), Path(options.labels) if options.labels else None
    truths = [open_ground_truth(source, labels, topic=options.truth_topic, match=options.match) for source in sources]
    classes, store = ClassMatch(truths[0].names, options.class_map, options.classes), SampleStore(scratch, image_size)
    on_frame = progress(sum(source.count or 0 for source in sources) or None)
    parts = [store.add(truth, classes, on_frame) for truth in truths]
    train, valid, rule = (parts[0], parts[1], "as given") if len(parts) == 2 else divide(parts[0])
    for name, samples in (("training", train), ("validation", valid)):
        if not any(len(sample.label.objects) for sample in samples):
            raise SourceError(
                f"The {name} images (split {rule}) have no labelled objects. "
                "Label more, or give train and valid folders."
            )
    notes = [note for source in sources for note in source.notes]
    return Dataset(
        sources[0].name,
        classes.names,
        store,
        train,
        valid,
        rule,
        sources[0].timed,
        sum(t.unlabelled for t in truths),
        notes,
    )


def near_repeats(dataset: Dataset) -> list[tuple[Sample, Sample]]:
    """Validation images, each with the training image that it nearly repeats."""
    train = np.stack([signature(dataset.store.pixels(sample)) for sample in dataset.train])
    pairs = []
    for start in range(0, len(dataset.valid), 256):
        some = dataset.valid[start : start + 256]
        similarity = np.stack([signature(dataset.store.pixels(sample)) for sample in some]) @ train.T
        pairs += [
            (sample, dataset.train[row.argmax()])
            for sample, row in zip(some, similarity, strict=True)
            if row.max() > SIMILAR
        ]
    return pairs


def _counts(samples: Sequence[Sample]) -> collections.Counter[str]:
    return collections.Counter(name for sample in samples for name in sample.label.objects.labels)


def describe(dataset: Dataset) -> tuple[list[str], list[str]]:
    """The lines of the summary, and further lines that list every near repeat."""
    train, valid = _counts(dataset.train), _counts(dataset.valid)
    lines = [
        f"{dataset.name}: {len(dataset.train)} training and {len(dataset.valid)} validation images, "
        f"split {dataset.split_rule}."
    ]
    lines.append(f"  {'class':<20}{'train':>7}{'valid':>7}")
    for name in dataset.class_names:
        remark = "  too few to judge" if valid[name] < FEW_BOXES else ""
        if train[name] < FEW_BOXES:
            remark = "  rare: too few to learn well"
        lines.append(f"  {name:<20}{train[name]:>7}{valid[name]:>7}{remark}")
    lines += dataset.notes
    if dataset.unlabelled:
        lines.append(
            f"{dataset.unlabelled} images have no labels and are left out. "
            "An empty label file marks an image without animals."
        )
    if crowded := sum(bool(sample.label.crowds) for sample in dataset.train):
        lines.append(f"{crowded} training images have crowd regions, which are learnt as background.")
    repeats = [f"  {one.name} nearly repeats {other.name}" for one, other in near_repeats(dataset)]
    if repeats:
        lines.append(
            f"{len(repeats)} validation images nearly repeat a training image, so the scores will be optimistic:"
        )
    return lines + repeats[:_NAMED], repeats[_NAMED:]
