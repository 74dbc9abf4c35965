"""Pascal VOC labels: an XML file an image, joined by its own name, since the one inside is often stale.

The XML of the LabelMe website has the same outline, with polygons for boxes, and is read here too.
"""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from xml.etree.ElementTree import Element

from uw_perception.core.detections import Detections, class_key, distinct_names
from uw_perception.core.errors import SourceError
from uw_perception.datasets.label import (
    MALFORMED,
    DamagedLabelError,
    Entry,
    Label,
    LabelSet,
    allowing_turns,
    class_name,
    declared_size,
    finite_numbers,
)
from uw_perception.datasets.shapes import Box, box_around, centred_box, rotated_box
from uw_perception.system.text import read_xml

_LABELME_ROTATION = re.compile(r"\brotation=(-?[\d.]+)")


def _degrees(item: Element) -> float:
    """The rotation that CVAT keeps among an object's attributes."""
    written = _LABELME_ROTATION.search(item.findtext("attributes", ""))
    angle = item.findtext("attributes/attribute[name='rotation']/value") or (written[1] if written else 0)
    return finite_numbers([angle])[0]


def _box(item: Element) -> Box:
    if (rotated := item.find("robndbox")) is not None:  # from roLabelImg
        *box, radians = finite_numbers([rotated.findtext(tag) for tag in ("cx", "cy", "w", "h", "angle")])
        return rotated_box(centred_box(*box), math.degrees(radians))
    points = [point.findtext(axis) for point in item.findall("polygon/pt") for axis in "xy"]
    holder = "segm/box" if item.find("bndbox") is None else "bndbox"
    edges = [item.findtext(f"{holder}/{edge}") for edge in ("xmin", "ymin", "xmax", "ymax")]
    return rotated_box(box_around(edges if any(edges) else points), _degrees(item))


def _read(file: Path) -> Label:
    try:
        root = read_xml(file)
    except SourceError as error:
        raise DamagedLabelError(str(error).rstrip(".")) from error
    if root.tag != "annotation":
        raise DamagedLabelError(f"{file} is not Pascal VOC: its root is <{root.tag}>, not <annotation>")
    boxes, names, where = [], [], "<size>"
    try:
        sides = (("size/width", "imagesize/ncols"), ("size/height", "imagesize/nrows"))
        size_wh = declared_size(*((root.findtext(voc) or root.findtext(other, "")).strip() for voc, other in sides))
        for number, item in enumerate(root.findall("object"), 1):
            where = f"object {number}"
            if item.findtext("deleted", "").strip() != "1":
                boxes.append(_box(item))
                names.append(class_name(item.findtext("name")))
    except MALFORMED as error:
        raise SourceError(f"{file}, {where}: a value is missing or is not a number ({error}).") from error
    return Label(str(file), Detections.from_labels(boxes, names), size_wh)


def read_voc(files: Mapping[Path, PurePosixPath]) -> LabelSet:
    """Read the labels in Pascal VOC files."""
    labels, damaged, damage = {}, [], []
    for file, place in files.items():
        try:
            labels[place] = _read(file)
        except DamagedLabelError as error:
            damage.append(error)
            damaged.append(Entry(place, functools.partial(_read, file)))  # reported if its image is asked for
    if not labels:
        raise SourceError(f"{damage[0]}.")
    names = sorted((name for label in labels.values() for name in label.objects.names), key=class_key)
    return LabelSet(distinct_names(names), [*map(Entry.holding, labels, allowing_turns([*labels.values()])), *damaged])
