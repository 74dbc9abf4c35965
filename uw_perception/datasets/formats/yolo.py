"""YOLO labels: a text file an image, each row a class index and a box or polygon in fractions of the image."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath

from uw_perception.core.detections import Detections, distinct_names
from uw_perception.core.errors import SourceError
from uw_perception.datasets.label import FRACTIONS, DamagedLabelError, Entry, Label, LabelSet, finite_numbers
from uw_perception.system.text import read_lines, read_text, read_yaml
from uw_perception.sources.splits import dataset_yaml, split_name

_NAME_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
_FRACTION_RANGE = (-0.25, 1.25)  # boxes may overhang the edge; pixels are far beyond this


def _names_in_yaml(config: Path) -> list[str]:
    content = read_yaml(config)
    names = content.get("names")
    if isinstance(names, dict) and set(names) == {str(i) for i in range(len(names))}:
        names = [names[str(i)] for i in range(len(names))]
    if not names or not isinstance(names, list) or not all(isinstance(name, str) and name for name in names):
        raise SourceError(f"{config}: `names` must be a list of class names, or map 0, 1, 2 and so on to them.")
    if content.get("nc", str(len(names))) != str(len(names)):
        raise SourceError(f"{config}: `nc` is {content['nc']}, but `names` has {len(names)} entries.")
    return [name.strip() for name in names]


def _names_at(folder: Path) -> tuple[str, ...] | None:
    if config := dataset_yaml(folder):
        return tuple(_names_in_yaml(config))
    return next((tuple(read_lines(folder / name)) for name in _NAME_FILES if (folder / name).is_file()), None)


def _names_for(folder: Path, root: Path) -> tuple[str, ...]:
    """The class names in the nearest `data.yaml` or `classes.txt`, from `folder` up to two above `root`."""
    chain = [place for place in (folder, *folder.parents) if place.is_relative_to(root)] or [folder, root]
    for place in (*chain, *root.parents[:2]):
        if names := _names_at(place):
            return names
    raise SourceError(f"The YOLO labels in {folder} have no class names. Add a classes.txt with one name a line.")


def _box(words: list[str], names: Sequence[str]) -> tuple[int, list[float]]:
    try:
        index, *values = finite_numbers(words)
    except ValueError:
        raise ValueError("expected numbers separated by spaces, with a point as the decimal mark") from None
    if len(values) != 4 and (len(values) < 6 or len(values) % 2):
        raise ValueError(f"expected `class x y width height` or a polygon, not {len(words)} values")
    if not index.is_integer() or not 0 <= index < len(names):
        raise ValueError(f"the class index {words[0]} is not from 0 to {len(names) - 1}")
    if min(values) < _FRACTION_RANGE[0] or max(values) > _FRACTION_RANGE[1]:
        raise ValueError("these look like pixels; YOLO's values are fractions of the image, from 0 to 1")
    if len(values) > 4:
        return int(index), [min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])]
    x, y, width, height = values
    return int(index), [x - width / 2, y - height / 2, x + width / 2, y + height / 2]


def _read(file: Path, names: tuple[str, ...]) -> Label:
    if file.read_bytes()[:4] == bytes(4):
        raise DamagedLabelError(f"{file} holds zeros instead of text")
    rows = []
    for number, line in enumerate(read_text(file).splitlines(), 1):
        try:
            rows += [_box(words, names)] if (words := line.split()) else []
        except ValueError as error:
            raise SourceError(f"{file}, line {number}: {error}.") from error
    return Label(str(file), Detections.of([box for _, box in rows], [index for index, _ in rows], names), FRACTIONS)


def is_label_file(file: Path) -> bool:
    """Whether a file's name is that of a YOLO label."""
    other = file.name.lower().startswith(("readme", "license", "classes.txt", "trainval.txt")) or split_name(file.stem)
    return file.suffix.lower() == ".txt" and not other


def read_yolo(files: Mapping[Path, PurePosixPath], root: Path, config: Path | None) -> LabelSet:
    """Read the labels in YOLO files.

    Without a `config` each folder has its own class list, as dives that were labelled apart may differ.
    """
    declared = tuple(_names_in_yaml(config)) if config else None
    folders = dict.fromkeys(file.parent for file in files)
    lists = {folder: declared or _names_for(folder.absolute(), root.absolute()) for folder in folders}
    entries = [Entry(place, functools.partial(_read, file, lists[file.parent])) for file, place in files.items()]
    return LabelSet(distinct_names(name for names in lists.values() for name in names), entries)
