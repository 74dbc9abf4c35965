"""Write picked frames and their model-labelled boxes in CVAT's `COCO 1.0` layout."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from uw_perception.files import atomic_path
from uw_perception.pictures import encode_jpeg
from uw_perception.sources.decoding import usable_frames
from uw_perception.sources.labels.coco import MODEL_LABELLED
from uw_perception.sources.listing import IMAGE_SUFFIXES
from uw_perception.sources.source import Source
from uw_perception.survey.picking import Candidate

ANNOTATIONS = "annotations/instances_default.json"
IMAGES = "images/default"


def _file_name(frame_name: str) -> str:
    """The frame's own name, by which its label finds it again, kept from leaving the folder."""
    path = PurePosixPath(*(part for part in frame_name.split("/") if part.strip(".")))
    return f"{path.with_suffix('') if path.suffix.lower() in IMAGE_SUFFIXES else path}.jpg"


def write_task(
    folder: Path, source: Source, picks: Sequence[Candidate], *, model: str, confidence: float
) -> Iterator[str]:
    """Yields each image's name as it is written."""
    found = {pick.index: pick.found[pick.found.scores > confidence] for pick in picks}
    images: list[dict[str, Any]] = []
    boxes: list[dict[str, Any]] = []
    frames = source.fetch({pick.index: pick.stamp_ns for pick in picks})
    for frame, (pixels, (width, height)) in usable_frames(source, lambda frame: frame.load(None), frames):
        name = _file_name(frame.name)
        if (folder / IMAGES / name).exists():  # a.png beside a.jpg
            name = f"{name.removesuffix('.jpg')}_{frame.index}.jpg"
        (folder / IMAGES / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / IMAGES / name).write_bytes(encode_jpeg(pixels, 95))
        images.append({"id": len(images) + 1, "file_name": name, "width": width, "height": height})
        for (x1, y1, x2, y2), class_id in zip(
            found[frame.index].xyxy.tolist(), found[frame.index].class_ids.tolist(), strict=True
        ):
            box = [round(value, 2) for value in (x1, y1, x2 - x1, y2 - y1)]
            ids = {"id": len(boxes) + 1, "image_id": len(images), "category_id": class_id + 1}
            boxes.append(ids | {"bbox": box, "area": round(box[2] * box[3], 2), "segmentation": [], "iscrowd": 0})
        yield name
    content = {
        "info": {"description": f"{MODEL_LABELLED} by {model}; correct before use"},
        "categories": [{"id": number, "name": name} for number, name in enumerate(picks[0].found.names, 1)],
        "images": images,
        "annotations": boxes,
    }
    with atomic_path(folder / ANNOTATIONS) as scratch:
        scratch.write_text(json.dumps(content))
