"""Pascal VOC labels: an XML file an image, joined by its own name, since the one inside is often stale."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from xml.etree import ElementTree

from uw_perception.core.detections import Detections, class_key, distinct_names
from uw_perception.core.errors import SourceError
from uw_perception.datasets.label import DamagedLabelError, Entry, Label, LabelSet, declared_size, finite_numbers


def _read(file: Path) -> Label:
    try:
        root = ElementTree.fromstring(file.read_bytes().lstrip())
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise DamagedLabelError(f"{file} is not readable XML ({error})") from error
    if root.tag != "annotation":
        raise DamagedLabelError(f"{file} is not Pascal VOC: its root is <{root.tag}>, not <annotation>")
    boxes, names, where = [], [], "<size>"
    try:
        size_wh = declared_size(root.findtext("size/width", "").strip(), root.findtext("size/height", "").strip())
        for number, item in enumerate(root.findall("object"), 1):
            where = f"object {number}"
            x1, y1, x2, y2 = finite_numbers(
                [item.findtext(f"bndbox/{edge}") for edge in ("xmin", "ymin", "xmax", "ymax")]
            )
            boxes.append([min(x1, x2), min(y1, y2), max(x1, x2), max(y1, y2)])
            names.append(item.findtext("name", "").strip())
            if not names[-1]:
                raise ValueError("it has no <name>")
    except (TypeError, ValueError) as error:
        raise SourceError(f"{file}, {where}: a value is missing or is not a number ({error}).") from error
    return Label(str(file), Detections.from_labels(boxes, names), size_wh)


def read_voc(files: Mapping[Path, PurePosixPath]) -> LabelSet:
    """Read the labels in Pascal VOC files."""
    entries, names, damage = [], list[str](), []
    for file, place in files.items():
        try:
            label = _read(file)
        except DamagedLabelError as error:
            damage.append(error)
            entries.append(Entry(place, functools.partial(_read, file)))  # reported if its image is asked for
            continue
        names += label.objects.names
        entries.append(Entry.holding(place, label))
    if len(damage) == len(files):
        raise SourceError(f"{damage[0]}.")
    return LabelSet(distinct_names(sorted(names, key=class_key)), entries)
