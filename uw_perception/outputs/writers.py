"""Choose the writer for an output path."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from uw_perception.detections import Detections
from uw_perception.errors import ConfigError
from uw_perception.pictures import Picture
from uw_perception.sources.source import Frame

Write = Callable[[Frame, Picture, Detections], None]

_MODULES = {
    ".json": "coco",
    ".csv": "table",
    ".mcap": "bag",
    ".mp4": "video",
    ".jpg": "picture",
    ".jpeg": "picture",
    ".png": "picture",
    "": "folder",
}


def open_writer(path: Path, class_names: Sequence[str]) -> AbstractContextManager[Write]:
    """A file appears at `path` only once it is complete."""
    suffix = "" if path.is_dir() else path.suffix.lower()
    if suffix not in _MODULES:
        raise ConfigError(
            f"Cannot write a {suffix} file. Use .json, .csv, .mcap, .mp4, .jpg, .png, or a folder name without a dot."
        )
    module = importlib.import_module(f"{__package__}.{_MODULES[suffix]}")
    return module.writer(path, class_names)
