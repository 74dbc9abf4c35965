"""Write picked frames and their model-labelled boxes in CVAT's `COCO 1.0` layout."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from uw_perception.core.frames import Frame
from uw_perception.datasets.formats.coco import MODEL_LABELLED
from uw_perception.imaging.codecs import encode_jpeg
from uw_perception.labelling.frame_selection import Candidate
from uw_perception.outputs.coco import coco_file
from uw_perception.sources.files import IMAGE_SUFFIXES
from uw_perception.sources.source import Source, usable_frames

ANNOTATIONS = "annotations/instances_default.json"
IMAGES = "images/default"


def _file_name(frame_name: str) -> str:
    """The frame's own name, by which its label finds it again, kept from leaving the folder."""
    path = PurePosixPath(*(part for part in frame_name.split("/") if part.strip(".")))
    return f"{path.with_suffix('') if path.suffix.lower() in IMAGE_SUFFIXES else path}.jpg"


def _as_jpeg(frame: Frame) -> tuple[bytes, tuple[int, int]]:
    pixels, size_wh = frame.load(None)
    return encode_jpeg(pixels, 95), size_wh


def write_task(
    folder: Path, source: Source, picks: Sequence[Candidate], *, model: str, confidence: float
) -> Iterator[str]:
    """Yields each image's name as it is written."""
    found = {pick.index: pick.found[pick.found.scores > confidence] for pick in picks}
    frames = source.fetch({pick.index: pick.stamp_ns for pick in picks})
    origin = f"{MODEL_LABELLED} by {model}; correct before use"
    with coco_file(folder / ANNOTATIONS, picks[0].found.names, as_labels=origin) as add:
        for frame, (jpeg, size_wh) in usable_frames(source, _as_jpeg, frames):
            name = _file_name(frame.name)
            if (folder / IMAGES / name).exists():  # a.png beside a.jpg
                name = f"{name.removesuffix('.jpg')}_{frame.index}.jpg"
            (folder / IMAGES / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / IMAGES / name).write_bytes(jpeg)
            add(frame.index, name, frame.stamp_ns, size_wh, found[frame.index])
            yield name
