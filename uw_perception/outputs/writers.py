"""Write a source's detections, in the format that the output's name says."""

from __future__ import annotations

import collections
import importlib
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from uw_perception.core.detections import Detections
from uw_perception.core.errors import ConfigError
from uw_perception.core.frames import Frame, Picture
from uw_perception.datasets.label_files import label_format
from uw_perception.inference.detector import Detector
from uw_perception.pipeline.processor import FrameProcessor
from uw_perception.sources.files import BAG_SUFFIXES, IMAGE_SUFFIXES
from uw_perception.sources.source import Source
from uw_perception.system.outputs import Inputs, Output, ResultSet, file_output

Write = Callable[[Frame, Picture, Detections], None]

_MODULES = {
    ".json": "coco",
    ".csv": "tables",
    ".mcap": "bag",
    ".mp4": "video",
    ".jpg": "pictures",
    ".jpeg": "pictures",
    ".png": "pictures",
    "": "pictures",
}
_WITHOUT_IDS = (".json", ".csv")
_PICTURE_FOLDER = ResultSet("detect", tuple(f"*{suffix}" for suffix in IMAGE_SUFFIXES))


def _suffix(path: Path) -> str:
    suffix = "" if path.is_dir() else path.suffix.lower()
    if suffix not in _MODULES:
        raise ConfigError(
            f"Cannot write a {suffix} file. Use .json, .csv, .mcap, .mp4, .jpg, .png, or a folder name without a dot."
        )
    return suffix


def open_writer(path: Path, class_names: Sequence[str], source: Source | None = None) -> AbstractContextManager[Write]:
    """The writer for a file, or for a folder that exists."""
    module = importlib.import_module(f"{__package__}.{_MODULES[_suffix(path)]}")
    if _suffix(path) == ".mcap" and hasattr(source, "bag"):
        return module.copying_writer(path, source)
    return (module.writer if _suffix(path) else module.folder_writer)(path, class_names)


def single_file(path: Path, inputs: Inputs, *, overwrite: bool) -> AbstractContextManager[Output]:
    """`file_output`, which also keeps out of any bag's folder and spares the labels that lie in a source."""
    real = path.resolve()
    if (real.parent / "metadata.yaml").exists():
        inputs |= Inputs(folders=[(real.parent, BAG_SUFFIXES)])
    if real.is_file() and any(real.is_relative_to(folder.resolve()) for folder, _ in inputs.folders):
        inputs |= Inputs([real] if label_format(real) in ("COCO", "LabelMe", "VIAME") else [])
    return file_output(path, inputs, overwrite=overwrite)


def write_detections(
    source: Source,
    path: Path,
    detector: Detector,
    *,
    merge: bool = True,
    overwrite: bool = False,
    on_frame: Callable[[], object] = lambda: None,
) -> tuple[int, collections.Counter[str]]:
    """Detect in every frame and write the results. Returns the number of frames, and of boxes by class."""
    suffix, frames, counts = _suffix(path), 0, collections.Counter[str]()
    processor = FrameProcessor(detector, merge=merge, tracking=source.timed and suffix not in _WITHOUT_IDS)
    destination = single_file if suffix else _PICTURE_FOLDER.output
    with (
        destination(path, source.inputs | Inputs([detector.model.origin]), overwrite=overwrite) as output,
        open_writer(output.path, detector.class_names, source) as write,
    ):
        for frame, picture, detections in output.until_stopped(processor.process_source(source)):
            write(frame, picture, detections)
            counts.update(detections.labels)
            frames += 1
            on_frame()
        processor.note_tiles(source)
    return frames, counts
