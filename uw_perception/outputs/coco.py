"""Detections as a COCO file with scored annotations. Ids start at 1."""

from __future__ import annotations

import itertools
import json
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from uw_perception.core.detections import Detections
from uw_perception.datasets.formats.coco import MODEL_LABELLED
from uw_perception.outputs.writers import Write

AddImage = Callable[[int, str, int, tuple[int, int], Detections], None]


@contextmanager
def coco_file(path: Path, class_names: Sequence[str], *, as_labels: str | None = None) -> Iterator[AddImage]:
    """Write a COCO file as a stream, yielding `add(index, name, stamp_ns, size_wh, detections)`.

    With `as_labels`, a description of where they come from, the boxes have no scores, as labelling tools expect.
    """
    ids = itertools.count(1)
    with (
        path.open("w") as file,
        tempfile.TemporaryFile("w+", dir=path.parent) as boxes,
    ):
        categories = [{"id": number, "name": name} for number, name in enumerate(class_names, 1)]
        info = {"description": as_labels or MODEL_LABELLED}
        file.write(f'{{"info": {json.dumps(info)},\n"categories": {json.dumps(categories)},\n"images": [')
        ending = '"segmentation": []' if as_labels else '"score": {:.8g}'
        separators = {stream: itertools.chain(["\n"], itertools.repeat(",\n")) for stream in (file, boxes)}

        def add(index: int, name: str, stamp_ns: int, size_wh: tuple[int, int], detections: Detections) -> None:
            image = {
                "id": index + 1,
                "file_name": name,
                "width": size_wh[0],
                "height": size_wh[1],
                "stamp_ns": stamp_ns,
            }
            file.write(next(separators[file]) + json.dumps(image))
            rows = zip(detections.xyxy.tolist(), detections.scores.tolist(), detections.class_ids.tolist(), strict=True)
            boxes.writelines(
                f'{next(separators[boxes])}{{"id": {next(ids)}, "image_id": {index + 1}, '
                f'"category_id": {class_id + 1}, '
                f'"bbox": [{x1:.3f}, {y1:.3f}, {x2 - x1:.3f}, {y2 - y1:.3f}], "area": {(x2 - x1) * (y2 - y1):.2f}, '
                f'"iscrowd": 0, {ending.format(score)}}}'
                for (x1, y1, x2, y2), score, class_id in rows
            )

        yield add
        file.write('],\n"annotations": [')
        boxes.seek(0)
        shutil.copyfileobj(boxes, file)
        file.write("]}\n")


@contextmanager
def writer(path: Path, class_names: Sequence[str]) -> Iterator[Write]:
    """Write detections as a COCO file."""
    with coco_file(path, class_names) as add:
        yield lambda frame, picture, detections: add(
            frame.index, frame.name, frame.stamp_ns, picture.size_wh, detections
        )
