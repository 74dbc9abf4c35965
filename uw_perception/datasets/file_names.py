"""What the name of a label or a picture says: its split, its frame's number or stamp, and its name before an upload."""

from __future__ import annotations

import re
import unicodedata
from decimal import Decimal
from pathlib import PurePath

from uw_perception.core.frames import NANOSECONDS
from uw_perception.sources.files import IMAGE_SUFFIXES
from uw_perception.sources.splits import split_name

_ROLE_FOLDERS = {"images", "image", "img", "jpegimages", "labels", "label", "annotations", "box", "default"}
_LABEL_STUDIO_HASH = re.compile(r"[0-9a-f]{8}(?:-|__)")
_ROBOFLOW_HASH = re.compile(r"(?:_[a-z]{3,4})?\.rf\.[0-9a-z]+$", re.IGNORECASE)
_EXTRACTED = re.compile(r"(?:^|[_-])frame_(\d{6,18})_(\d{1,21})(?!\d)")
_STAMP = re.compile(r"(?<![\d.])(\d{10}\.\d{1,9}|\d{19})$")


def file_stem(path: PurePath) -> str:
    """The name that a picture and its label share."""
    for endings in ((".txt", ".xml", ".json"), IMAGE_SUFFIXES):  # some tools call the label of a.jpg a.jpg.txt
        path = PurePath(path.stem) if path.suffix.lower() in endings else path
    return unicodedata.normalize("NFC", path.name)  # macOS stores accents apart


def plain_stem(stem: str) -> str:
    """A stem without the case and punctuation that uploading may change."""
    return re.sub(r"[\W_]+", "-", stem.casefold()).strip("-")


def earlier_stems(stem: str) -> list[str]:
    """The stem, and what it was before each hash that Roboflow or Label Studio added."""
    stems = [stem, _ROBOFLOW_HASH.sub("", stem)]
    for _ in range(2):  # Label Studio adds one on upload, and may add another on export
        if match := _LABEL_STUDIO_HASH.match(stems[-1]):
            stems.append(stems[-1][match.end() :])
    return list(dict.fromkeys(stems))


def folders_of(path: PurePath) -> tuple[str, ...]:
    """The folders that a picture and its label have in common, such as the dive and the split."""
    names = (split_name(part) or part.lower() for part in path.parts[:-1] if part.lower() not in _ROLE_FOLDERS)
    return tuple(dict.fromkeys(names))


def split_of(path: PurePath) -> str | None:
    """The split that one of the path's folders names."""
    return next(filter(None, map(split_name, path.parts[:-1])), None)


def recorded_time(recorded_ns: int) -> str:
    """A time of recording as `extract` puts it in a name, in place of a stamp. A leading zero tells it from one."""
    return f"0{recorded_ns}"


def extracted_frame(stem: str) -> tuple[int, str] | None:
    """The index, and the stamp or `recorded_time`, in a name that `extract` gave."""
    match = _EXTRACTED.search(stem)
    return (int(match[1]), match[2]) if match else None


def stamp_in(stem: str) -> int | None:
    """The stamp, in nanoseconds, in a name that evidently holds one."""
    if frame := extracted_frame(stem):
        return int(frame[1])
    if match := _STAMP.search(earlier_stems(stem)[-1]):
        return int(Decimal(match[1]) * (NANOSECONDS if "." in match[1] else 1))
    return None


def number_in(stem: str) -> int | None:
    """The frame's number in a name: the last one, unless `extract` gave the name."""
    if frame := extracted_frame(stem):
        return frame[0]
    numbers = re.findall(r"\d{1,20}", _ROBOFLOW_HASH.sub("", stem))
    return int(numbers[-1]) if numbers else None
