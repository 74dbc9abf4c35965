"""YOLO labels: a text file an image, with the class names in a `data.yaml` or a list beside them."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from uw_perception.core.detections import Detections, distinct_names
from uw_perception.core.errors import SourceError
from uw_perception.datasets.classes import plain_name
from uw_perception.datasets.file_names import earlier_stems, file_stem, plain_stem, split_of
from uw_perception.datasets.formats.yolo_rows import Layout, Row, find_layout
from uw_perception.datasets.label import (
    FRACTIONS,
    MALFORMED,
    NO_BOXES,
    DamagedLabelError,
    Entry,
    Label,
    LabelSet,
    finite_numbers,
    model_labelled_note,
)
from uw_perception.sources.splits import dataset_yaml, find_splits, split_name
from uw_perception.system.text import read_lines, read_text, read_yaml

_NAME_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels", "labels.txt")
_LAYOUT_ROWS = 500


class _Classes(NamedTuple):
    """What a dataset declares, and in which `data.yaml` if in any."""

    names: tuple[str, ...]
    config: Path | None = None
    layout: Layout | None = None


def _classes_in_yaml(config: Path) -> _Classes:
    content = read_yaml(config)
    names = content.get("names")
    if isinstance(names, dict) and set(names) == {str(i) for i in range(len(names))}:
        names = [names[str(i)] for i in range(len(names))]
    if not names or not isinstance(names, list) or not all(isinstance(name, str) and name for name in names):
        raise SourceError(f"{config}: `names` must be a list of class names, or map 0, 1, 2 and so on to them.")
    if content.get("nc", str(len(names))) != str(len(names)):
        raise SourceError(f"{config}: `nc` is {content['nc']}, but `names` has {len(names)} entries.")
    try:
        count, values = map(int, content.get("kpt_shape") or (0, 0))
    except MALFORMED as error:
        raise SourceError(f"{config}: `kpt_shape` must be two whole numbers, such as [17, 3].") from error
    layout = Layout(abs(count * values)) if content.get("kpt_shape") else None
    return _Classes(tuple(map(plain_name, names)), config, layout)


def _classes_at(folder: Path) -> _Classes | None:
    if config := dataset_yaml(folder):
        return _classes_in_yaml(config)
    files = {
        file.name.lower(): file for file in folder.glob("*") if file.name.lower() in _NAME_FILES and file.is_file()
    }
    lists = (tuple(map(plain_name, read_lines(files[name]))) for name in _NAME_FILES if name in files)
    return next((_Classes(names) for names in lists if names), None)


def _classes_for(folder: Path, root: Path, classes_at: Callable[[Path], _Classes | None]) -> _Classes:
    """The classes in the nearest `data.yaml` or `classes.txt`, from `folder` up to two above `root`."""
    chain = [place for place in (folder, *folder.parents) if place.is_relative_to(root)] or [folder, root]
    for place in (*chain, *root.parents[:2]):
        if classes := classes_at(place):
            return classes
    raise SourceError(f"The YOLO labels in {folder} have no class names. Add a classes.txt with one name a line.")


def _rows(file: Path) -> Iterator[tuple[int, float, Row]]:
    """Each row's line number, class index and other numbers."""
    if file.read_bytes()[:4] == bytes(4):
        raise DamagedLabelError(f"{file} holds zeros instead of text")
    for number, line in enumerate(read_text(file).splitlines(), 1):
        # Scripts under some locales write decimal commas. With spaces between the numbers, they mean nothing else.
        if words := line.partition("#")[0].split():
            try:
                index, *row = finite_numbers([word.rstrip(",").replace(",", ".") for word in words])
            except ValueError as error:
                raise SourceError(f"{file}, line {number}: expected numbers separated by spaces.") from error
            yield number, index, row


class _Folder:
    """One folder's label files, which share their classes and the layout of their rows."""

    def __init__(self, path: Path, classes: _Classes) -> None:
        self.path, self.classes, self.files = path, classes, list[Path]()

    @functools.cached_property
    def _layout(self) -> Layout:
        if self.classes.layout:
            return self.classes.layout
        rows: list[Row] = []
        for file in self.files:
            with contextlib.suppress(SourceError):  # it is reported if its image is asked for
                rows += [row for _, _, row in _rows(file)] if len(rows) < _LAYOUT_ROWS else []
        try:
            return find_layout(rows)
        except ValueError as error:
            raise SourceError(f"The rows in {self.path} {error}.") from error

    def read(self, file: Path) -> Label:
        names, boxes, class_ids, scored = self.classes.names, [], [], False
        for number, index, row in _rows(file):
            try:
                boxes.append(self._layout.box(row))
                if not index.is_integer() or not 0 <= index < len(names):
                    raise ValueError(f"the class index {index:g} is not from 0 to {len(names) - 1}")
            except ValueError as error:
                raise SourceError(f"{file}, line {number}: {error}.") from error
            class_ids.append(int(index))
            scored |= self._layout.has_score(row)
        notes = (model_labelled_note(f"{self.path}, which have scores,"),) if scored else ()
        return Label(str(file), Detections.of(boxes, class_ids, names), FRACTIONS, notes=notes)


def has_rows(file: Path) -> bool:
    """Whether a text file starts with a row of a YOLO label."""
    try:
        return any(len(row) >= 4 for _, _, row in [next(_rows(file))])
    except (SourceError, StopIteration):
        return False


def is_label_file(file: Path) -> bool:
    """Whether a file is a YOLO label, rather than a list of classes or of images, or a note."""
    name = file.name.lower()
    other = name.startswith(("readme", "license", "trainval.txt")) or name in _NAME_FILES or split_name(file.stem)
    if not name.endswith(".txt"):
        return False
    # A picture may well be called test1.jpg.
    return not other or has_rows(file) or (file.stem[-1].isdigit() and not file.stat().st_size)


def label_folder(folder: Path) -> Path:
    """The folder of YOLO labels for a folder of images: `labels/x` for `images/x`."""
    parts = list(folder.absolute().parts)
    if "images" in parts:
        parts[len(parts) - 1 - parts[::-1].index("images")] = "labels"
    return Path(*parts)


def has_label_folder(root: Path, images: Iterable[Path]) -> bool:
    """Whether a dataset has a folder for its labels, as one without any animals has, although it is empty."""
    folders = {label_folder(parent) for parent in {image.parent for image in images}} | {root.absolute() / "labels"}
    return any(folder.is_dir() and not any(folder.glob("*.*")) for folder in folders)


def _label_of(image: Path) -> Path | None:
    """The label file in a picture's own folder, or in the one that mirrors it."""
    files = (folder / f"{image.stem}.txt" for folder in (label_folder(image.parent), image.parent))
    return next((_normal(file) for file in files if os.path.exists(file)), None)


def _normal(path: Path) -> Path:
    return Path(os.path.abspath(path))


def _backgrounds(config: Path, files: Mapping[Path, PurePosixPath]) -> tuple[list[Path], list[Path]]:
    """The pictures of the named splits that have no label file, and the label files that have no picture."""
    splits = find_splits(config)
    labels = {name: {image: _label_of(image) for image in images} for name, images in splits.items()}
    used = {file for split in labels.values() for file in split.values()}
    strays = [file for file in files if _normal(file) not in used]
    # A label that lies elsewhere, or is spelled otherwise, is still joined to its picture by name.
    elsewhere = {
        (plain_stem(stem), split_of(files[file])) for file in strays for stem in earlier_stems(file_stem(file))
    }
    keys = {
        image: [plain_stem(stem) for stem in earlier_stems(file_stem(image))]
        for split in labels.values()
        for image in (split if strays else ())
    }
    stems = {key for own in keys.values() for key in own}
    lost = [file for file in strays if stems.isdisjoint(map(plain_stem, earlier_stems(file_stem(file))))]
    lost_splits, pictures = {split_of(files[file]) for file in lost}, []
    for name, split in labels.items():
        bare = [
            image
            for image, file in split.items()
            if file is None and elsewhere.isdisjoint((key, own) for key in keys.get(image, ()) for own in (name, None))
        ]
        # A split without any label is empty, unless its labels are withheld, as in contests, or have other names.
        if name in splits.named and (len(bare) < len(split) or (name != "test" and not lost_splits & {name, None})):
            pictures += bare
    return list(dict.fromkeys(pictures)), lost


def _empty_entries(config: Path, files: Mapping[Path, PurePosixPath], images: Mapping[Path, str]) -> list[Entry]:
    """Empty labels for the pictures that a `data.yaml` names and that have no file, as CVAT and Ultralytics mean it."""
    pictures, lost = _backgrounds(config, files)
    notes = (
        (f"{len(lost)} label files, such as {lost[0]}, have no picture in {config}. Were pictures renamed?",)
        if lost
        else ()
    )
    home, own = _normal(config.parent), {_normal(image): name for image, name in images.items()}
    if any(image.is_relative_to(home) for image in own) or not own.keys().isdisjoint(map(_normal, pictures)):
        places = [own[image] for image in map(_normal, pictures) if image in own]
    else:  # the labels came back without the pictures, which are a recording's frames or lie elsewhere
        places = [os.path.relpath(picture, home) for picture in pictures]
    empty = Label(str(config), NO_BOXES, FRACTIONS, notes=notes)
    return [Entry(PurePosixPath(place), lambda: empty, implied=True) for place in places]


def read_yolo(
    files: Mapping[Path, PurePosixPath],
    root: Path,
    config: Path | None,
    images: Mapping[Path, str],
    *,
    backgrounds: bool = True,
) -> LabelSet:
    """Read the labels in YOLO files.

    Args:
        config: Without one each folder has its own class list, as dives that were labelled apart may differ.
        images: The source's pictures, if it has files, with its names for them.
        backgrounds: Take a picture that a `data.yaml` names for empty if it has no label file.
    """
    declared, classes_at = config and _classes_in_yaml(config), functools.cache(_classes_at)
    folders = {
        path: _Folder(path, declared or _classes_for(path.absolute(), root.absolute(), classes_at))
        for path in dict.fromkeys(file.parent for file in files)
    }
    entries = []
    for file, place in files.items():
        folders[file.parent].files.append(file)
        entries.append(Entry(place, functools.partial(folders[file.parent].read, file)))
    all_classes = [declared] if declared else [folder.classes for folder in folders.values()]
    for own_config in dict.fromkeys(classes.config for classes in all_classes if classes.config and backgrounds):
        own = {file: place for file, place in files.items() if folders[file.parent].classes.config == own_config}
        entries += _empty_entries(own_config, own, images)
    return LabelSet(distinct_names(name for classes in all_classes for name in classes.names), entries)
