"""Choose the writer for an output path."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from uw_perception.core.detections import Detections
from uw_perception.core.errors import ConfigError
from uw_perception.core.frames import Frame, Picture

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


def open_writer(path: Path, class_names: Sequence[str]) -> AbstractContextManager[Write]:
    """A file appears at `path` only once it is complete."""
    suffix = "" if path.is_dir() else path.suffix.lower()
    if suffix not in _MODULES:
        raise ConfigError(
            f"Cannot write a {suffix} file. Use .json, .csv, .mcap, .mp4, .jpg, .png, or a folder name without a dot."
        )
    module = importlib.import_module(f"{__package__}.{_MODULES[suffix]}")
    return (module.writer if suffix else module.folder_writer)(path, class_names)
