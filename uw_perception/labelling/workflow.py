"""`extract`: pick frames, and write them with their model-labelled boxes in CVAT's `COCO 1.0` layout."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from uw_perception.core.defaults import EXTRACT_COUNT
from uw_perception.core.errors import ConfigError
from uw_perception.core.frames import Frame, frame_name
from uw_perception.datasets.file_names import recorded_time
from uw_perception.datasets.formats.coco import MODEL_LABELLED
from uw_perception.imaging.codecs import encode_jpeg
from uw_perception.inference.detector import Detector
from uw_perception.labelling.frame_selection import UNCERTAIN_CONFIDENCE, Candidate, FrameSelector
from uw_perception.outputs.coco import coco_file
from uw_perception.pipeline.processor import FrameProcessor
from uw_perception.sources.any_source import as_source
from uw_perception.sources.files import IMAGE_SUFFIXES
from uw_perception.sources.source import Source, usable_frames
from uw_perception.system.files import PathLike
from uw_perception.system.outputs import Inputs, ResultSet

ANNOTATIONS = "annotations/instances_default.json"
IMAGES = "images/default"
RESULTS = ResultSet("extract", ("*.jpg", "*.json"), exclusive=True, is_dataset=True)


@dataclass(frozen=True)
class ExtractResult:
    """The frames that were written, in order of time, the COCO file with their boxes, and its classes."""

    images: tuple[Path, ...]
    annotations: Path
    class_names: tuple[str, ...]


def _file_name(frame: Frame, stamps: Mapping[int, int]) -> str:
    """The frame's own name, by which its label finds it again, kept from leaving the folder.

    A stamp that is zero or repeats would fit other frames and other bags too, so the time of recording stands in.
    """
    name = frame.name
    telling = frame.stamp_ns and stamps[frame.stamp_ns] == 1
    if not telling and frame.recorded_ns and name == frame_name(frame.index, frame.stamp_ns):
        name = f"{name.rpartition('_')[0]}_{recorded_time(frame.recorded_ns)}"
    path = PurePosixPath(*(part for part in name.split("/") if part.strip(".")))
    return f"{path.with_suffix('') if path.suffix.lower() in IMAGE_SUFFIXES else path}.jpg"


def _as_jpeg(frame: Frame) -> tuple[bytes, tuple[int, int], tuple[int, int]]:
    """The picture in its true shape, its size, and the size that the frame's boxes refer to."""
    pixels, size_wh = frame.load(None)
    return encode_jpeg(pixels, 95), (pixels.shape[1], pixels.shape[0]), size_wh


def _write_task(
    folder: Path, source: Source, picks: Sequence[Candidate], detector: Detector, stamps: Mapping[int, int]
) -> Iterator[str]:
    """Write the picks, yielding each image's name. `stamps` counts the frames that have each stamp."""
    found = {pick.index: pick.found[pick.found.scores > detector.thresholds.confidence] for pick in picks}
    (folder / ANNOTATIONS).parent.mkdir()
    frames = source.fetch(found)
    origin = f"{MODEL_LABELLED} by {detector.model.name}; correct before use"
    with coco_file(folder / ANNOTATIONS, picks[0].found.names, as_labels=origin) as add:
        for frame, (jpeg, picture_wh, size_wh) in usable_frames(source, _as_jpeg, frames):
            name = _file_name(frame, stamps)
            if (folder / IMAGES / name).exists():  # a.png beside a.jpg
                name = f"{name.removesuffix('.jpg')}_{frame.index}.jpg"
            (folder / IMAGES / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / IMAGES / name).write_bytes(jpeg)
            add(frame.index, name, frame.stamp_ns, picture_wh, found[frame.index].scaled(size_wh, picture_wh))
            yield name


@contextlib.contextmanager
def _with_weak_boxes(detector: Detector) -> Iterator[None]:
    thresholds = detector.thresholds
    detector.set_thresholds(confidence=min(thresholds.confidence, UNCERTAIN_CONFIDENCE))
    try:
        yield
    finally:
        detector.thresholds = thresholds


def extract(
    source: Source | PathLike,
    out: PathLike,
    *,
    count: int = EXTRACT_COUNT,
    detector: Detector | None = None,
    merge: bool = True,
    overwrite: bool = False,
    on_frame: Callable[[], object] = lambda: None,
) -> ExtractResult:
    """Write the frames that are most worth labelling into the folder `out`.

    Args:
        count: The most frames to write. Blurred frames and near-duplicates never are.
        detector: By default, the default model. Its confidence is lowered while this runs.
        merge: Keep one box for each animal.
        overwrite: Replace an earlier extraction in `out`, if nothing in it has been changed or added.
        on_frame: Called after each frame of the source.
    """
    if count < 1:
        raise ConfigError(f"count must be at least 1, not {count}.")
    source, detector = as_source(source), detector or Detector.load()
    processor, selector = FrameProcessor(detector, merge=merge, tracking=False), FrameSelector(count)
    stamps = collections.Counter[int]()
    with RESULTS.output(Path(out), source.inputs | Inputs([detector.model.origin]), overwrite=overwrite) as output:
        with _with_weak_boxes(detector):
            for frame, picture, found in output.until_stopped(processor.process_source(source)):
                selector.add(frame, picture, found)
                stamps[frame.stamp_ns] += 1
                on_frame()
        processor.note_tiles(source)
        names = _write_task(output.path, source, selector.picks(), detector, stamps)
        images = tuple(Path(out, IMAGES, name) for name in names)
    return ExtractResult(images, Path(out, ANNOTATIONS), detector.class_names)
