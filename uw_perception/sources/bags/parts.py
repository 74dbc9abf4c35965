"""Which of a folder's files are the parts of one bag."""

from __future__ import annotations

import contextlib
import itertools
import re
from collections.abc import Callable, Sequence
from pathlib import Path, PureWindowsPath

from uw_perception.core.errors import SourceError
from uw_perception.core.frames import NANOSECONDS
from uw_perception.sources.bags.storage import Storage
from uw_perception.sources.files import BAG_FILE, bag_files, some_names
from uw_perception.system.text import read_yaml

_NUMBER = r"(?P<number>0|[1-9]\d{0,4})"
_SPLIT_NAMES = (
    re.compile(rf"(?P<name>.*?)\d{{4}}(?:-\d\d){{5}}_{_NUMBER}"),  # rosbag dates each part
    re.compile(rf"{_NUMBER}_(?P<name>.*)\d{{4}}_\d\d_\d\d-\d\d_\d\d_\d\d"),  # and so does rosbag2 since Lyrical
    re.compile(rf"(?P<name>.*)_{_NUMBER}"),
)
# Recorders number parts from 0. Other numbers are more often dives or days, unless the times run on.
_MAX_PAUSE_SECONDS = 3600
_MAX_SEAM_SECONDS = 5


def _several(folder: Path, names: Sequence[str]) -> SourceError:
    return SourceError(f"{folder} holds several bags ({some_names(names)}), which are separate recordings. Give one.")


def _unpacked_name(name: str) -> str:
    return re.sub(r"\.zstd?$", "", name)


def _listed(folder: Path) -> list[str]:
    with contextlib.suppress(OSError, KeyError, SourceError, TypeError):  # the metadata is optional
        paths = read_yaml(folder / "metadata.yaml")["rosbag2_bagfile_information"]["relative_file_paths"]
        return list(dict.fromkeys(_unpacked_name(PureWindowsPath(path).name) for path in paths))  # either slash
    return []


def _numbers(files: Sequence[Path]) -> list[int] | None:
    """Each file's number, if they are named as a recorder names the parts of one bag."""
    for pattern in _SPLIT_NAMES:
        matches = [match for file in files if (match := pattern.fullmatch(BAG_FILE.sub("", file.name)))]
        numbers = [int(match["number"]) for match in matches]
        if len(set(numbers)) == len(files) and len({match["name"] for match in matches}) == 1:
            return numbers
    return None


def _check_continuous(folder: Path, parts: Sequence[Storage], *, from_zero: bool) -> None:
    spans = [span for part in parts if (span := part.span_ns())]
    for (start, end), (following, _) in itertools.pairwise(spans):
        pause = abs(following - end) / NANOSECONDS
        if pause > _MAX_PAUSE_SECONDS or (not from_zero and (pause > _MAX_SEAM_SECONDS or following <= start)):
            raise _several(folder, [part.name for part in parts])


def open_parts(path: Path, open_file: Callable[[Path], Storage], note: Callable[[str], None]) -> list[Storage]:
    """Open the files of the bag at `path` in order: those that its `metadata.yaml` lists, or else a numbered series."""
    files = bag_files(path)
    present, listed = {_unpacked_name(file.name): file for file in files}, _listed(path)
    if not present.keys().isdisjoint(listed):
        if missing := [name for name in listed if name not in present]:
            note(
                f"{path.name} has {len(listed) - len(missing)} of the {len(listed)} files that its metadata.yaml "
                f"lists. It lacks {some_names(missing)}."
            )
        if stray := [file.name for name, file in present.items() if name not in listed]:
            note(f"{path.name}'s metadata.yaml does not list {some_names(stray)}, so that was not read.")
        return [open_file(present[name]) for name in listed if name in present]
    if len(files) < 2:
        return [open_file(file) for file in files]
    if (numbers := _numbers(files)) is None:
        raise _several(path, [file.name for file in files])
    parts = [open_file(file) for _, file in sorted(zip(numbers, files, strict=True))]
    _check_continuous(path, parts, from_zero=0 in numbers)
    if absent := sorted(set(range(max(numbers))).difference(numbers)):
        note(f"{path.name} is a split bag that lacks the parts numbered {some_names(list(map(str, absent)))}.")
    return parts
