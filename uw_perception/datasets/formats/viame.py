"""VIAME's CSV, as DIVE and `survey` write it: a row for each box, and none for a frame without any.

The columns are the track, the image or time, the frame, four edges, a confidence and a length, and then pairs of a
class and its score, and attributes in brackets.
"""

from __future__ import annotations

import collections
import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from uw_perception.core.detections import Detections, class_key, distinct_names
from uw_perception.core.errors import SourceError
from uw_perception.datasets.label import (
    MALFORMED,
    Entry,
    Label,
    LabelSet,
    VideoLabels,
    class_name,
    finite_numbers,
    image_place,
    model_labelled_note,
)
from uw_perception.datasets.shapes import Box, box_around
from uw_perception.sources.files import IMAGE_SUFFIXES
from uw_perception.system.text import read_text

_HEADER = re.compile(r"# ?1: (?:Detection or )?track.id *\"?([,;\t])", re.IGNORECASE)
_OURS = re.compile(r"# 1: track id|exported_by\W+uw_perception")
_RATE = re.compile(r"\bfps\s*[:=][\s\"]*(\d{1,6}(?:\.\d+)?)", re.IGNORECASE)
_CLOCK = re.compile(r"(\d{1,4}):(\d\d):(\d\d(?:\.\d+)?)")
_FORMULA_GUARD = re.compile(r"^'(?=[=+@-])")  # as `survey` writes it
_HEAD_CHARACTERS = 20_000


class _Row(NamedTuple):
    track: str
    image: str
    frame: int
    box: Box
    name: str
    score: float


def _row(cells: Sequence[str], delimiter: str) -> _Row:
    def numbers(texts: Sequence[str]) -> list[float]:  # spreadsheets that separate by semicolons have decimal commas
        return finite_numbers([text if delimiter == "," else text.replace(",", ".") for text in texts])

    if len(cells) < 9:
        raise ValueError(f"expected at least 9 columns, not {len(cells)}")
    _, frame, *edges = numbers([cells[0], *cells[2:7]])
    if frame < 0 or not frame.is_integer():
        raise ValueError(f"{cells[2]} is not a frame's number")
    scores: dict[str, float] = {}
    for name, score in zip(cells[9::2], [*cells[10::2], ""], strict=False):
        if not name or name.startswith("(") or (scores and not score):  # an attribute, or a column of remarks
            break
        scores[class_name(_FORMULA_GUARD.sub("", name))] = numbers([score or "1"])[0]
    name = max(scores, key=scores.__getitem__, default="unknown")  # as DIVE calls a box without a class
    return _Row(cells[0], cells[1], int(frame), box_around(edges), name, scores.get(name, 1))


def _has_box(cells: Sequence[str]) -> bool:
    return len(cells) > 6 and all(re.match(r"-?\.?\d", cell) for cell in cells[2:4]) and ":" not in cells[2]


def _lines(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each line's number and cells, but for blank lines and comments."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    for row in reader:
        cells = [cell.strip() for cell in row]
        if any(cells) and not cells[0].startswith("#"):
            yield reader.line_num, cells


def delimiter_of(head: str) -> str | None:
    """What separates the columns of a text that starts like a VIAME file, or None if it does not."""
    if header := _HEADER.search(head):
        return header[1]
    for delimiter in ",;\t":
        try:
            first = next(cells for _, cells in _lines(head, delimiter) if _has_box(cells))
            row = _row(first, delimiter)
        except (StopIteration, csv.Error, *MALFORMED):
            continue
        if row.track[-1:].isdecimal() and not re.fullmatch(r"[-\d.,]+", row.image):  # MOT's has a number there
            return delimiter
    return None


def is_models_work(head: str) -> bool:
    """Whether a text starts like the file that `survey` writes. DIVE gives it a new header when it is corrected."""
    return bool(_OURS.search(head))


def _rows(file: Path, text: str) -> list[_Row]:
    rows, number, delimiter = list[_Row](), 0, delimiter_of(text[:_HEAD_CHARACTERS]) or ","
    try:
        for number, cells in _lines(text, delimiter):  # noqa: B007
            if rows or _has_box(cells):  # titles may come first
                rows.append(_row(cells, delimiter))
    except csv.Error as error:
        raise SourceError(f"{file} is not readable CSV after line {number} ({error}).") from error
    except MALFORMED as error:
        raise SourceError(f"{file}, line {number}: {error}. Correct the row, or remove it.") from error
    return rows


def _rate(head: str, rows: Sequence[_Row]) -> float | None:
    """The rate at which the frames are numbered: as the header says, or else as the times in the rows show."""
    if written := _RATE.search(head):
        return float(written[1]) or None
    last = max(rows, key=lambda row: row.frame)
    if is_models_work(head) or not (clock := _CLOCK.fullmatch(last.image)):
        return None
    seconds = int(clock[1]) * 3600 + int(clock[2]) * 60 + float(clock[3])
    return round(last.frame / seconds, 3) or None if seconds else None


def _is_continuous(rows: Sequence[_Row]) -> bool:
    """Whether animals are followed from frame to frame, so that every frame must have been looked at."""
    seen = {(row.track, row.frame) for row in rows}
    return 2 * sum((track, frame + 1) in seen or (track, frame - 1) in seen for track, frame in seen) > len(seen)


def _label(origin: str, rows: Sequence[_Row]) -> Label:
    return Label(origin, Detections.from_labels([row.box for row in rows], [row.name for row in rows]))


def _read(file: Path, folder: PurePosixPath) -> LabelSet:
    text = read_text(file)
    head, rows = text[:_HEAD_CHARACTERS], _rows(file, text)
    if not rows:
        return LabelSet((), [], [f"{file} has no boxes, and cannot say which frames were looked at."])
    names, continuous = tuple(sorted({row.name for row in rows}, key=class_key)), _is_continuous(rows)
    notes = [
        f"{file} follows animals from frame to frame, so frames without a row between its first and last are empty."
        if continuous
        else f"{file} does not follow animals from frame to frame, so frames without a row are unlabelled."
    ]
    if is_models_work(head) or any(row.score < 1 for row in rows):
        notes.append(model_labelled_note(file))
    named = all(row.image.lower().endswith(IMAGE_SUFFIXES) for row in rows)
    frames = collections.defaultdict(list)
    for row in rows:
        frames[row.image if named else row.frame].append(row)
    if named:
        entries = [Entry.holding(folder / image_place(key), _label(f"{file} ({key})", frames[key])) for key in frames]
        return LabelSet(names, entries, notes, continuous=continuous)
    labels = {own[0].frame: _label(f"{file} (frame {own[0].frame})", own) for own in frames.values()}
    covered = range(min(labels), max(labels) + 1) if continuous else range(0)
    return LabelSet(names, [], notes, [VideoLabels(str(file), file.name, labels, covered, _rate(head, rows))])


def read_viame(files: Mapping[Path, PurePosixPath]) -> LabelSet:
    """Read the labels in VIAME's CSV files."""
    sets = [_read(file, place.parent) for file, place in files.items()]
    return LabelSet(
        distinct_names(name for one in sets for name in one.names),
        [entry for one in sets for entry in one.entries],
        [note for one in sets for note in one.notes],
        [video for one in sets for video in one.videos],
        continuous=len(sets) == 1 and sets[0].continuous,
    )
