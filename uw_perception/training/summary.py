"""What a user should know about a dataset before spending hours on it."""

from __future__ import annotations

import collections
from collections.abc import Sequence

import numpy as np

from uw_perception.evaluation.metrics import FEW_BOXES
from uw_perception.likeness import signature
from uw_perception.training.dataset import Dataset
from uw_perception.training.samples import Sample

SIMILAR = 0.58
_NAMED = 5


def near_repeats(dataset: Dataset) -> list[tuple[Sample, Sample]]:
    """Validation images, each with the training image that it nearly repeats."""
    train = np.stack([signature(dataset.store.pixels(sample)) for sample in dataset.train])
    pairs = []
    for start in range(0, len(dataset.valid), 256):
        some = dataset.valid[start : start + 256]
        likeness = np.stack([signature(dataset.store.pixels(sample)) for sample in some]) @ train.T
        pairs += [
            (sample, dataset.train[row.argmax()])
            for sample, row in zip(some, likeness, strict=True)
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
