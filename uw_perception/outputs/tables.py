"""CSV files that are safe to open in a spreadsheet."""

from __future__ import annotations

import csv
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from uw_perception.core.detections import Detections
from uw_perception.core.frames import NANOSECONDS, Frame, Picture
from uw_perception.outputs.writers import Write

DETECTION_COLUMNS = ("frame", "time", "image", "class", "score", "x1", "y1", "x2", "y2")


def _inert(cell: object) -> object:
    """A cell that a spreadsheet will not run: text that looks like a formula gets an apostrophe."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")) else cell


@contextmanager
def csv_file(path: Path, columns: Sequence[str]) -> Iterator[Callable[[Sequence[object]], None]]:
    """Write a table, yielding a function that adds one row."""
    with path.open("w", newline="", encoding="utf-8", errors="replace") as file:
        table = csv.writer(file)

        def add(row: Sequence[object]) -> None:
            table.writerow(map(_inert, row))

        add(columns)
        yield add


def detection_rows(index: int, stamp_ns: int, name: str, detections: Detections) -> Iterator[list[object]]:
    """One row of `DETECTION_COLUMNS` a box."""
    for xyxy, score, label in detections:
        yield [
            index,
            round(stamp_ns / NANOSECONDS, 6),
            name,
            label,
            round(score, 4),
            *(round(value, 2) for value in xyxy),
        ]


@contextmanager
def writer(path: Path, _class_names: Sequence[str]) -> Iterator[Write]:
    """Write detections as a table with a row for each box."""
    with csv_file(path, DETECTION_COLUMNS) as add:

        def write(frame: Frame, _picture: Picture, detections: Detections) -> None:
            for row in detection_rows(frame.index, frame.stamp_ns, frame.name, detections):
                add(row)

        yield write
