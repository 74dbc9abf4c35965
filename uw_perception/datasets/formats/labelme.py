"""LabelMe's labels: a JSON file an image, joined by its own name, since the one inside is often stale."""

from __future__ import annotations

import math
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from uw_perception.core.detections import class_key, distinct_names
from uw_perception.core.errors import SourceError
from uw_perception.datasets.label import (
    MALFORMED,
    Entry,
    Label,
    LabelSet,
    allowing_turns,
    class_name,
    declared_size,
    finite_numbers,
)
from uw_perception.datasets.shapes import Box, Shapes, box_around, boxless_notes, centred_box
from uw_perception.system.text import read_json

_BOXLESS = ("point", "points", "line", "linestrip")
_PARTS = ("polygon", "mask")  # the shapes that a group joins into one animal


def _box(kind: str, points: Any) -> Box | None:
    if kind in _BOXLESS:
        return None
    values = finite_numbers([value for x, y in points for value in (x, y)])
    if kind == "circle":  # its centre, and a point on it
        diameter = 2 * math.dist(values[:2], values[2:])
        return centred_box(values[0], values[1], diameter, diameter)
    return box_around(values)


def _read(file: Path, content: Any) -> tuple[Label, Shapes]:
    shapes, where = Shapes(), "its size or its list of shapes"
    try:
        size_wh = declared_size(content.get("imageWidth"), content.get("imageHeight"))
        for number, shape in enumerate(content["shapes"], 1):
            where = f"shape {number}"
            kind, group = shape.get("shape_type") or "polygon", shape.get("group_id")
            part_of = str(group) if group is not None and kind in _PARTS else None
            shapes.add(class_name(shape["label"]), _box(kind, shape["points"]), part_of)
    except MALFORMED as error:
        raise SourceError(f"{file}, {where}: a value is missing or is not a number ({error}).") from error
    return Label(str(file), shapes.objects(), size_wh), shapes


def read_labelme(files: Mapping[Path, PurePosixPath]) -> LabelSet:
    """Read the labels in LabelMe's JSON files."""
    labels, boxless, damage = {}, 0, []
    for file, place in files.items():
        try:
            content = read_json(file)
        except SourceError as error:
            damage.append(f"{error} Its image counts as unlabelled.")
            continue
        label, shapes = _read(file, content)
        boxless += shapes.boxless
        if not shapes.unusable:
            labels[place] = label
    names = sorted((name for label in labels.values() for name in label.objects.names), key=class_key)
    entries = list(map(Entry.holding, labels, allowing_turns([*labels.values()])))
    return LabelSet(distinct_names(names), entries, damage + boxless_notes(boxless))
