"""Find the label files in a folder, tell their formats apart, and name those that are not read."""

from __future__ import annotations

import collections
import json
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath

from uw_perception.core.errors import SourceError
from uw_perception.datasets.file_names import file_stem
from uw_perception.datasets.formats import coco, cvat, labelme, viame, voc, yolo
from uw_perception.datasets.label import LabelSet
from uw_perception.sources.files import IMAGE_SUFFIXES, files_under, some_names
from uw_perception.sources.splits import dataset_yaml

IF_EMPTY = "If it shows no animals, `evaluate` takes --empty."
FORMATS = "YOLO, Pascal VOC, COCO, CVAT, LabelMe or VIAME"
Files = Mapping[Path, PurePosixPath]

_SUFFIXES = (".txt", ".xml", ".json", ".csv", ".tsv", ".jsonl", ".ndjson", ".geojson", ".tfrecord", ".xlsx", ".zip")
_READERS: dict[str, Callable[[Files], LabelSet]] = {
    "VOC": voc.read_voc,
    "COCO": coco.read_coco,
    "CVAT": cvat.read_cvat,
    "LabelMe": labelme.read_labelme,
    "VIAME": viame.read_viame,
}
# A folder often holds a tool's own files beside those converted from them. Formats of one rank are a conflict.
_RANKS = (("VOC", "COCO"), ("YOLO",), ("CVAT", "LabelMe", "VIAME"))
_MODEL, _UNKNOWN, _NOT_XML = "model-labelled", "an unknown format", "not XML"
_JSON_KEYS = {
    "LabelMe": ("shapes", "imagePath"),
    "Label Studio's own JSON; export COCO or YOLO": ("result", "from_name"),
    "DIVE's JSON; export VIAME CSV": ("confidencePairs",),
    "Datumaro's JSON; export COCO": ("items", "label_id"),
    "VGG Image Annotator's JSON; export COCO": ("shape_attributes",),
    "CreateML's JSON; export COCO": ("annotations", "coordinates"),
    "a list of COCO results, without images or classes": ("image_id", "category_id", "score"),
}
_XML_ROOT = re.compile(r"<([A-Za-z_][\w:.-]*)")
_HEAD_BYTES = 20_000


def _skim(file: Path, size: int = -1) -> str:
    """A file's start, decoded well enough to tell its format."""
    with file.open("rb") as opened:
        data = opened.read(size)
    return data.decode(json.detect_encoding(data), "replace")


def _json_format(file: Path) -> str:
    text = _skim(file)
    if '"categories"' in text and ('"annotations"' in text or '"images"' in text) and '"label_id"' not in text:
        try:
            truth, models = coco.sort_files([file])
        except SourceError:
            return "COCO"  # reading it says what is wrong
        if truth or models:
            return "COCO" if truth else _MODEL
    return next((name for name, keys in _JSON_KEYS.items() if all(f'"{key}"' in text for key in keys)), _UNKNOWN)


def label_format(file: Path) -> str:
    """The name of a file's format, or a few words on what it is instead."""
    suffix = file.suffix.lower()
    if suffix == ".txt":
        return "YOLO"
    if suffix == ".json":
        return _json_format(file)
    if suffix == ".xml":
        root = _XML_ROOT.search(re.sub(r"<!--[^>]*>", "", _skim(file, _HEAD_BYTES)))
        return {"annotation": "VOC", "annotations": "CVAT"}.get(root[1], _UNKNOWN) if root else _NOT_XML
    if suffix in (".csv", ".tsv") and viame.delimiter_of(head := _skim(file, _HEAD_BYTES)):
        return _MODEL if viame.is_models_work(head) else "VIAME"
    return "an archive; unpack it first" if suffix == ".zip" else _UNKNOWN


def _by_format(files: Files) -> dict[str, dict[Path, PurePosixPath]]:
    found: dict[str, dict[Path, PurePosixPath]] = collections.defaultdict(dict)
    for file, place in files.items():
        # Label Studio puts its list of classes beside YOLO labels a second time, as notes.json.
        if file.is_file() and file.name != "notes.json" and (file.suffix.lower() != ".txt" or yolo.is_label_file(file)):
            found[label_format(file)][file] = place
    if _NOT_XML in found and ("VOC" in found or len(found) == 1):  # damaged, and to be reported with their images
        found["VOC"] |= found.pop(_NOT_XML)
    return dict(found)


def _chosen_format(path: Path, found: Mapping[str, Files], declared: bool) -> str | None:
    if "YOLO" in found and declared:
        return "YOLO"
    for rank in _RANKS:
        present = [name for name in rank if name in found and (name != "YOLO" or any(map(yolo.has_rows, found[name])))]
        if len(present) > 1:
            raise SourceError(f"{path} holds both {present[0]} and {present[1]} labels. Choose with --labels.")
        if present:
            return present[0]
    return "YOLO" if "YOLO" in found else None


def _listing(found: Mapping[str, Files]) -> str:
    return "; ".join(f"{some_names(list(map(str, files.values())))} ({name})" for name, files in found.items())


def _read_file(path: Path) -> LabelSet:
    """The labels in a file that the user named, which may be a model's."""
    name, files = label_format(path), {path: PurePosixPath(path.name)}
    if name == "YOLO":
        return yolo.read_yolo(files, path.parent, None, {}, backgrounds=False)
    if name in (_MODEL, _UNKNOWN, _NOT_XML):  # the likeliest reader says what is wrong, if anything
        name = {".json": "COCO", ".xml": "VOC", ".csv": "VIAME" if name == _MODEL else name}.get(
            path.suffix.lower(), name
        )
    if name not in _READERS:
        raise SourceError(f"{path} is not read as labels: it is {name}. Give {FORMATS} labels.")
    return _READERS[name](files)


def _mirrored_files(root: Path, images: Iterable[Path]) -> Files:
    """The YOLO labels of these images that lie outside `root`."""
    folders = {yolo.label_folder(parent) for parent in {image.parent for image in images}}
    outside = sorted(folder for folder in folders if not folder.is_relative_to(root.absolute()) and folder.is_dir())
    return {file: PurePosixPath(file.name) for folder in outside for file in sorted(folder.glob("*.txt"))}


def find_labels(path: Path, images: Mapping[Path, str] | None = None, *, own: bool = False) -> LabelSet:
    """The labels in a file, in a folder, or beside a `data.yaml`.

    Args:
        images: The source's pictures, if it has files, with its names for them.
        own: `path` is the source itself, whose YOLO labels may lie in a folder that mirrors it.
    """
    if not path.exists():
        raise SourceError(f"{path} does not exist. Give a folder of labels, a data.yaml or a label file.")
    config, images = dataset_yaml(path), images or {}
    if not (path.is_dir() or config):
        return _read_file(path)
    root = path if path.is_dir() else path.parent
    everything = files_under(root, (*_SUFFIXES, *IMAGE_SUFFIXES))
    files = {
        file: PurePosixPath(file.relative_to(root)) for file in everything if file.name.lower().endswith(_SUFFIXES)
    }
    found = _by_format({**files, **_mirrored_files(root, images if own else ())})
    name = _chosen_format(path, found, declared=bool(config))
    if name == "YOLO" or (name is None and config and yolo.has_label_folder(root, images)):
        labels = yolo.read_yolo(found.pop("YOLO", {}), root, config, images)
    elif name:
        labels = _READERS[name](found.pop(name))
    elif _MODEL in found:
        raise SourceError(
            f"The boxes in {next(iter(found[_MODEL]))} are model-labelled, and so no ground truth. Give the corrected "
            "labels with --labels; if you corrected that file in place, name the file itself."
        )
    else:
        rest = f"Not read: {_listing(found)}." if found else f"Name them with --labels. {IF_EMPTY}" * own
        raise SourceError(f"There are no {FORMATS} labels in {path}. {rest}".strip())
    if not any(map(yolo.has_rows, found.get("YOLO", ()))):
        found.pop("YOLO", None)  # lists and notes
    notes = [f"These files in {root} were not read as labels: {_listing(found)}."] if found else []
    pictures = {} if images else {file_stem(file): file for file in everything if file not in files}
    return replace(labels, notes=[*labels.notes, *notes], pictures=pictures)
