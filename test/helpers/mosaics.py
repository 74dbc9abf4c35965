"""Large pictures made of labelled small ones."""

from dataclasses import replace

import cv2
import numpy as np
from support import CLASSES

from uw_perception.core.detections import Detections, box_iou
from uw_perception.inference.tiles.grid import concatenated


def urpc_parts(data, count, size_wh, first=1):
    """Every seventh validation picture from `first`, at this size, with its labels."""
    parts = []
    for file in sorted((data / "urpc2020/images/valid").iterdir())[first::7][:count]:
        rows = np.array((data / f"urpc2020/labels/valid/{file.stem}.txt").read_text().split(), float).reshape(-1, 5)
        xyxy = np.hstack([rows[:, 1:3] - rows[:, 3:] / 2, rows[:, 1:3] + rows[:, 3:] / 2]) * (size_wh * 2)
        parts.append((cv2.resize(cv2.imread(str(file)), size_wh), Detections.of(xyxy, rows[:, 0], CLASSES)))
    return parts


def mosaic(parts, columns):
    """The picture and its labels."""
    height, width = parts[0][0].shape[:2]
    rows = [
        np.hstack([image for image, _ in parts[first : first + columns]]) for first in range(0, len(parts), columns)
    ]
    corners = [np.float32([number % columns * width, number // columns * height] * 2) for number in range(len(parts))]
    boxes = [replace(truth, xyxy=truth.xyxy + corner) for (_, truth), corner in zip(parts, corners, strict=True)]
    return np.vstack(rows), concatenated(boxes)


def boxes_on_each(truth, found):
    """For each labelled animal, how many boxes of its class fit it."""
    same = np.array(truth.labels, str)[:, None] == np.array(found.labels, str)
    return (box_iou(truth.xyxy, found.xyxy) * same >= 0.5).sum(1)


def write_labelled(folder, pictures):
    """Pictures with their labels, as JPEG files beside YOLO's."""
    folder.mkdir(parents=True)
    (folder / "classes.txt").write_text("\n".join(pictures[0][1].names))
    for number, (image, truth) in enumerate(pictures):
        cv2.imwrite(str(folder / f"{number}.jpg"), image)
        corners = truth.xyxy / (image.shape[1::-1] * 2)
        boxes = np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]])
        rows = [" ".join(map(str, [class_id, *box])) for class_id, box in zip(truth.class_ids, boxes, strict=True)]
        (folder / f"{number}.txt").write_text("\n".join(rows))
    return folder
