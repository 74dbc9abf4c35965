"""COCO labels: one JSON file for many images."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from uw_perception.core.detections import Detections, distinct_names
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
    image_place,
    model_labelled_note,
)
from uw_perception.datasets.shapes import Box, box_around, rotated_box
from uw_perception.sources.splits import split_name
from uw_perception.system.text import read_json

MODEL_LABELLED = "Model-labelled"


class _Annotation(NamedTuple):
    box: Box
    name: str
    crowd: bool
    outlined: bool


def _is_models_work(content: Any) -> bool:
    scored = any("score" in item for item in content["annotations"][:1] if isinstance(item, dict))
    return scored or MODEL_LABELLED in str(content.get("info"))


def sort_files(files: Iterable[Path]) -> tuple[list[Path], list[Path]]:
    """Of the files found in a folder, those with COCO ground truth, and those with a model's boxes."""
    truth, models = list[Path](), list[Path]()
    for file in files:
        if file.suffix.lower() == ".json" and b"categories" in file.read_bytes().replace(b"\0", b""):
            content = read_json(file)
            if isinstance(content, dict) and isinstance(content.get("annotations"), list):
                (models if _is_models_work(content) else truth).append(file)
    return truth, models


def _box_of_mask(mask: Any) -> Box:
    import hotcoco.mask

    x, y, width, height = hotcoco.mask.to_bbox(mask).tolist()
    if not width * height:
        raise ValueError("it has no bbox, and its mask is empty")
    return [x, y, x + width, y + height]


def _box(item: Any) -> Box:
    """The annotation's upright box: its `bbox` or, if that is empty, the box around its segmentation."""
    segmentation, values = item.get("segmentation"), finite_numbers(item.get("bbox") or [])
    if segmentation and not any(values):
        if isinstance(segmentation, dict):
            return _box_of_mask(segmentation)
        return box_around([value for polygon in segmentation for value in polygon])
    if len(values) != 4:
        raise ValueError("its bbox is not x, y, width and height" if values else "it has no bbox and no segmentation")
    x, y, width, height = values
    attributes = item.get("attributes")
    # CVAT writes a rotated rectangle as it was before the rotation. A segmentation's box is upright already.
    degrees = attributes.get("rotation") if isinstance(attributes, dict) and not segmentation else None
    return rotated_box(box_around([x, y, x + width, y + height]), finite_numbers([degrees or 0])[0])


def _id(value: object) -> str:
    """An id as text, since scripts write 7, 7.0 and "7" alike."""
    return str(value).removesuffix(".0")


def _is_set(flag: object) -> bool:
    return str(flag).lower() in ("1", "1.0", "true")


def _is_cvat_mask(item: Any) -> bool:
    """Whether `iscrowd` says only that the shape is a mask, as it does from CVAT, which gives each shape `occluded`."""
    attributes = item.get("attributes")
    if not (isinstance(item.get("segmentation"), dict) and isinstance(attributes, dict) and "occluded" in attributes):
        return False
    return not any(_is_set(value) for key, value in attributes.items() if "crowd" in key.lower())


def _as_label_studio_means(label: Label, annotations: list[_Annotation]) -> Label:
    """Label Studio gives boxes in the upright picture, but the size and polygons as if EXIF turned nothing."""
    if label.size_wh is None:
        return label
    outlined = np.array([one.outlined for one in annotations if not one.crowd], bool)
    stretched = label.objects.scaled(label.size_wh, (label.size_wh[1], label.size_wh[0]))
    xyxy = np.where(outlined[:, None], stretched.xyxy, label.objects.xyxy)
    return replace(label, turned=replace(label.objects, xyxy=xyxy))


def _annotations(file: Path, content: Any, names: Mapping[str, str]) -> dict[str, list[_Annotation]]:
    """Each image's annotations, by its id."""
    images = {_id(image["id"]): image["file_name"] for image in content["images"]}
    if len(images) != len(content["images"]):
        raise SourceError(f"{file}: two images have the same id.")
    found: dict[str, list[_Annotation]] = {key: [] for key in images}
    for number, item in enumerate(content["annotations"], 1):
        image, category = _id(item["image_id"]), _id(item["category_id"])
        if image not in found or category not in names:
            raise SourceError(f"{file}, annotation {number}: its image_id or category_id is not listed in the file.")
        try:
            crowd = _is_set(item.get("iscrowd")) and not _is_cvat_mask(item)
            found[image].append(_Annotation(_box(item), names[category], crowd, bool(item.get("segmentation"))))
        except MALFORMED as error:
            raise SourceError(
                f"{file}, annotation {number} (id {item.get('id')}, {names[category]} in {images[image]}): "
                f"{error}. Draw its box, or remove it."
            ) from error
    return found


def _entries(file: Path, folder: PurePosixPath, content: Any) -> tuple[list[str], list[Entry]]:
    names = {_id(category["id"]): class_name(category["name"]) for category in content["categories"]}
    annotations, places, labels = _annotations(file, content, names), [], []
    from_label_studio = "Label Studio" in str(content.get("info"))
    for image in content["images"]:
        own, place = annotations[_id(image["id"])], image_place(image["file_name"])
        objects, crowds = (
            Detections.from_labels([one.box for one in chosen], [one.name for one in chosen])
            for chosen in ([one for one in own if one.crowd == crowd] for crowd in (False, True))
        )
        label = Label(f"{file} ({place})", objects, declared_size(image.get("width"), image.get("height")), crowds)
        places.append(folder / place)
        labels.append(_as_label_studio_means(label, own) if from_label_studio else label)
    return list(names.values()), list(map(Entry.holding, places, allowing_turns(labels)))


def read_coco(files: Mapping[Path, PurePosixPath]) -> LabelSet:
    """Read the labels in COCO files."""
    names, entries, notes = [], [], []
    for file, place in files.items():
        content = read_json(file)
        try:
            own_names, own_entries = _entries(file, place.parent / (split_name(file.stem) or ""), content)
            if _is_models_work(content):
                notes.append(model_labelled_note(file))
            if masks := sum(_is_set(item.get("iscrowd")) and _is_cvat_mask(item) for item in content["annotations"]):
                notes.append(f"{masks} masks in {file} count as objects, although CVAT marks every mask as a crowd.")
        except MALFORMED as error:
            raise SourceError(f"{file} is not a COCO file with images, categories and boxes ({error!r}).") from error
        names += own_names
        entries += own_entries
    return LabelSet(distinct_names(names), entries, notes)
