"""Annotated pictures, one JPEG a frame."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from uw_perception.detections import Detections
from uw_perception.outputs.picture import full_annotated
from uw_perception.outputs.writers import Write
from uw_perception.pictures import Picture, encode_jpeg
from uw_perception.sources.source import Frame


@contextmanager
def writer(folder: Path, _class_names: Sequence[str]) -> Iterator[Write]:
    folder.mkdir(parents=True, exist_ok=True)
    taken: set[str] = set()

    def write(frame: Frame, picture: Picture, detections: Detections) -> None:
        stem = Path(frame.name).stem  # a name from a bag must not choose the folder
        while stem in taken:
            stem += f"_{frame.index}"
        taken.add(stem)
        (folder / f"{stem}.jpg").write_bytes(encode_jpeg(full_annotated(frame, picture, detections)))

    yield write
