"""CSV files that are safe to open in a spreadsheet."""

from __future__ import annotations

import csv
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from uw_perception.detections import Detections
from uw_perception.files import atomic_path
from uw_perception.messages.headers import NANOSECONDS
from uw_perception.outputs.writers import Write
from uw_perception.pictures import Picture
from uw_perception.sources.source import Frame


def _inert(cell: object) -> object:
    """An apostrophe keeps a spreadsheet from running text as a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell


@contextmanager
def csv_file(path: Path, columns: Sequence[str]) -> Iterator[Callable[[Sequence[object]], None]]:
    """Yields a function that writes one row."""
    with atomic_path(path) as scratch, scratch.open("w", newline="", encoding="utf-8", errors="replace") as file:
        table = csv.writer(file)

        def add(row: Sequence[object]) -> None:
            table.writerow(map(_inert, row))

        add(columns)
        yield add


@contextmanager
def writer(path: Path, _class_names: Sequence[str]) -> Iterator[Write]:
    with csv_file(path, ["frame", "time", "image", "class", "score", "x1", "y1", "x2", "y2"]) as add:

        def write(frame: Frame, _picture: Picture, detections: Detections) -> None:
            for xyxy, score, label in detections:
                seconds = round(frame.stamp_ns / NANOSECONDS, 6)
                add([frame.index, seconds, frame.name, label, round(score, 4), *(round(value, 2) for value in xyxy)])

        yield write
