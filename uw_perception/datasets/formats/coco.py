"""COCO labels: one JSON file for many images."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from uw_perception.core.detections import Detections, distinct_names
from uw_perception.core.errors import SourceError
from uw_perception.datasets.label import Entry, Label, LabelSet, declared_size, finite_numbers
from uw_perception.system.text import read_json
from uw_perception.sources.splits import split_name

MODEL_LABELLED = "Model-labelled"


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


def _entries(file: Path, folder: PurePosixPath, content: Any) -> tuple[list[str], list[Entry]]:
    names = {category["id"]: str(category["name"] or "").strip() for category in content["categories"]}
    if not all(names.values()):
        raise SourceError(f"{file}: a category has no name.")
    rows: dict[object, list[tuple[list[float], str, bool]]] = {image["id"]: [] for image in content["images"]}
    if len(rows) != len(content["images"]):
        raise SourceError(f"{file}: two images have the same id.")
    for number, item in enumerate(content["annotations"], 1):
        if item["image_id"] not in rows or item["category_id"] not in names:
            raise SourceError(f"{file}, annotation {number}: its image_id or category_id is not listed in the file.")
        x, y, width, height = finite_numbers(item["bbox"])
        rows[item["image_id"]].append(
            ([x, y, x + width, y + height], names[item["category_id"]], bool(int(item.get("iscrowd") or 0)))
        )
    entries = []
    for image in content["images"]:
        objects, crowds = (
            Detections.from_labels([row[0] for row in chosen], [row[1] for row in chosen])
            for chosen in ([row for row in rows[image["id"]] if row[2] == crowd] for crowd in (False, True))
        )
        name = str(image["file_name"]).replace("\\", "/").lstrip("/")
        label = Label(f"{file} ({name})", objects, declared_size(image.get("width"), image.get("height")), crowds)
        entries.append(Entry.holding(folder / name, label))
    return list(names.values()), entries


def read_coco(files: Mapping[Path, PurePosixPath]) -> LabelSet:
    """Read the labels in COCO files."""
    names, entries, notes = [], [], []
    for file, place in files.items():
        content = read_json(file)
        try:
            own_names, own_entries = _entries(file, place.parent / (split_name(file.stem) or ""), content)
            if _is_models_work(content):
                notes.append(
                    f"The boxes in {file} are model-labelled. Unless a person has corrected them, scores against them "
                    "show only agreement with that model."
                )
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise SourceError(f"{file} is not a COCO file with images, categories and boxes ({error!r}).") from error
        names += own_names
        entries += own_entries
    return LabelSet(distinct_names(names), entries, notes)
