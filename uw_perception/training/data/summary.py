"""Describe a run's data, and say where its validation images cannot give a score."""

from __future__ import annotations

import numpy as np

from uw_perception.evaluation.metrics import FEW_BOXES
from uw_perception.imaging.similarity import signature
from uw_perception.training.data.dataset import Dataset, Subset, box_counts
from uw_perception.training.data.samples import Sample

SIMILAR = 0.58
MOST_REPEATS = 0.3  # of a set's validation images
_NAMED = 5

Repeats = list[tuple[Sample, Sample]]


def near_repeats(dataset: Dataset) -> list[Repeats]:
    """For each set, its validation images that nearly repeat a training image of any set, each with that image."""
    train = np.stack([signature(dataset.store.pixels(sample)) for sample in dataset.train])
    found: list[Repeats] = [[] for _ in dataset.sets]
    for pairs, subset in zip(found, dataset.sets, strict=True):
        for start in range(0, len(subset.valid), 256):
            some = subset.valid[start : start + 256]
            similarity = np.stack([signature(dataset.store.pixels(sample)) for sample in some]) @ train.T
            rows = zip(some, similarity, strict=True)
            pairs += [(sample, dataset.train[row.argmax()]) for sample, row in rows if row.max() > SIMILAR]
    return found


def doubt(subset: Subset, repeats: Repeats) -> str | None:
    """Why a set's validation says nothing of other dives, with the remedy, or None if it is a fair test."""
    boxes = box_counts(subset.valid).total()
    if 0 < boxes < FEW_BOXES:
        cause = f"have only {boxes} boxes"
    elif len(repeats) > MOST_REPEATS * len(subset.valid):
        cause = f"nearly repeat training images ({len(repeats)} of {len(subset.valid)})"
    else:
        return None
    remedy = (
        f"Label at least {FEW_BOXES} boxes of another dive, and `evaluate` on those."
        if boxes or box_counts(subset.train)
        else "Run `evaluate --empty` on another dive that shows no animals."
    )
    return f"The validation images of {subset.name} {cause}, so their figures are no measure of the model. {remedy}"


def _lines(dataset: Dataset, subset: Subset) -> list[str]:
    train, valid, in_all = box_counts(subset.train), box_counts(subset.valid), box_counts(dataset.train)
    weight = f", with the weight {subset.weight:.2g}" if subset.weight != 1 else ""
    lines = [
        f"{subset.name}: {len(subset.train)} training and {len(subset.valid)} validation images, "
        f"split {subset.split_rule}{weight}.",
        f"  {'class':<20}{'train':>7}{'valid':>7}",
    ]
    for name in dataset.class_names:
        if not train[name] + valid[name]:
            remark = "  absent" if name in subset.known else "  not labelled here; it may be in the pictures"
        elif in_all[name] < FEW_BOXES:
            remark = "  rare: too few to learn well"
        else:
            remark = "  too few to judge" if valid[name] < FEW_BOXES else ""
        lines.append(f"  {name:<20}{train[name]:>7}{valid[name]:>7}{remark}")
    lines += subset.notes
    if subset.unlabelled:
        lines.append(
            f"{subset.unlabelled} images have no labels and are left out. "
            "An empty label file marks an image without animals."
        )
    if crowded := sum(bool(sample.label.crowds) for sample in subset.train):
        lines.append(f"{crowded} training images have crowd regions, which are learnt as background.")
    return lines


def describe(dataset: Dataset) -> tuple[list[str], list[str]]:
    """The lines of the summary, and further lines that list every near repeat."""
    by_set = near_repeats(dataset)
    lines = [line for subset in dataset.sets for line in _lines(dataset, subset)]
    if dataset.unboxed:
        lines.append(f"These classes have no training box, and are not trained: {', '.join(dataset.unboxed)}.")
    lines += filter(None, map(doubt, dataset.sets, by_set))
    repeats = [f"  {one.name} nearly repeats {other.name}" for pairs in by_set for one, other in pairs]
    if repeats:
        lines.append(
            f"{len(repeats)} validation images nearly repeat a training image, so the scores will be optimistic:"
        )
    return lines + repeats[:_NAMED], repeats[_NAMED:]
