"""Annotated pictures: a single one, or a folder with one JPEG a frame."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import cv2

from uw_perception.core.detections import Detections
from uw_perception.core.errors import ConfigError
from uw_perception.core.frames import Frame, Image, Picture
from uw_perception.imaging.annotation import annotate
from uw_perception.imaging.codecs import encode_jpeg
from uw_perception.outputs.writers import Write


def full_annotated(frame: Frame, picture: Picture, detections: Detections) -> Image:
    """The annotated frame at its own size, even where the detector was given fewer pixels."""
    return annotate(picture if picture.is_whole else frame.load(None), detections)


def write_picture(path: Path, image: Image) -> None:
    """Write an image in the format that the name's ending says."""
    path.write_bytes(cv2.imencode(path.suffix.lower(), image)[1].tobytes())


@contextmanager
def writer(path: Path, _class_names: Sequence[str]) -> Iterator[Write]:
    """Write a single frame as an annotated picture."""
    images: list[Image] = []

    def write(frame: Frame, picture: Picture, detections: Detections) -> None:
        if images:
            raise ConfigError(f"{path} can hold one frame, and there are more. Give --out a folder or an .mp4.")
        images.append(full_annotated(frame, picture, detections))

    yield write
    write_picture(path, images[0])


@contextmanager
def folder_writer(folder: Path, _class_names: Sequence[str]) -> Iterator[Write]:
    """Write each frame as an annotated JPEG."""
    taken: set[str] = set()

    def write(frame: Frame, picture: Picture, detections: Detections) -> None:
        stem = Path(frame.name).stem.lstrip(".") or "frame"  # a name from a bag must not choose the folder
        while stem in taken:
            stem += f"_{frame.index}"
        taken.add(stem)
        (folder / f"{stem}.jpg").write_bytes(encode_jpeg(full_annotated(frame, picture, detections)))

    yield write
