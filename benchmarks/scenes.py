"""Synthetic footage at the extremes: tiny and 4K frames, empty water and a crowd."""

from __future__ import annotations

import itertools
import shutil
from pathlib import Path
from typing import Any

import numpy as np

from uw_perception.imaging.codecs import encode_jpeg
from uw_perception.outputs.writers import open_writer
from uw_perception.sources.seabed import CLASS_NAMES
from uw_perception.sources.synthetic import SyntheticDive

# Name: the frame size, and the seabed's options.
SCENES: dict[str, tuple[tuple[int, int], dict[str, Any]]] = {
    "320×240": ((320, 240), {}),
    "1080p": ((1920, 1080), {}),
    "4K": ((3840, 2160), {}),
    "1080p, empty water": ((1920, 1080), {"occupied": 0}),
    "1080p, 300 animals": ((1920, 1080), {"occupied": 1, "spacing": 54, "smallest": 0.73}),
}
_DISTINCT_IMAGES = 100


def scene(name: str, frames: int) -> SyntheticDive:
    size_wh, seabed = SCENES[name]
    return SyntheticDive(frames, size_wh, seed=2027, **seabed)


def write_video(dive: SyntheticDive, path: Path) -> None:
    with open_writer(path, ()) as write:
        for frame in dive:
            write(frame, frame.load(None), dive.truth(0)[:0])


def write_dataset(name: str, images: int, folder: Path) -> None:
    """JPEG files with YOLO labels. Beyond a hundred, they repeat."""
    distinct = min(images, _DISTINCT_IMAGES)
    dive = scene(name, distinct)
    folder.mkdir()
    (folder / "classes.txt").write_text("\n".join(CLASS_NAMES))
    for index in range(distinct):
        (folder / f"{index}.jpg").write_bytes(encode_jpeg(dive.image(index)))
        truth = dive.truth(index).scaled(SCENES[name][0], (1, 1))
        low, high = truth.xyxy[:, :2], truth.xyxy[:, 2:]
        np.savetxt(folder / f"{index}.txt", np.column_stack([truth.class_ids, (low + high) / 2, high - low]), "%g")
    for index, suffix in itertools.product(range(distinct, images), ("jpg", "txt")):
        shutil.copyfile(folder / f"{index % distinct}.{suffix}", folder / f"{index}.{suffix}")
