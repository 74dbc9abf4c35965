"""Find a source's files in the order in which a person would number them, and name those that it leaves out."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path

from uw_perception.system.outputs import MANIFEST, results_to_pass_over

IMAGE_SUFFIXES = (
    ".jpg", ".jpeg", ".jpe", ".jfif", ".jif", ".mpo", ".png", ".apng", ".bmp", ".dib", ".tif", ".tiff", ".webp", ".gif",
    ".heic", ".heif", ".hif", ".avif", ".jp2", ".ppm", ".pgm", ".pbm", ".pnm",
)  # fmt: skip
RAW_SUFFIXES = (
    ".dng", ".gpr", ".cr2", ".cr3", ".crw", ".nef", ".nrw", ".arw", ".sr2", ".srf", ".orf", ".ori", ".rw2", ".rwl",
    ".raf", ".pef", ".srw", ".x3f", ".3fr", ".iiq", ".erf", ".kdc", ".dcr", ".mrw", ".mef", ".mos",
)  # fmt: skip
VIDEO_SUFFIXES = (
    ".mp4", ".m4v", ".mov", ".mkv", ".avi", ".webm", ".ts", ".mts", ".m2ts", ".mpg", ".mpeg", ".wmv", ".asf", ".flv",
    ".mxf", ".vob", ".3gp", ".ogv", ".h264", ".h265", ".264", ".265", ".hevc", ".mjpeg", ".mjpg", ".insv", ".360",
)  # fmt: skip
BAG_SUFFIXES = (".mcap", ".db3", ".bag")
BAG_FILE = re.compile(r"\.(mcap|db3|bag)(?:\.zstd?|\.active)?$", re.IGNORECASE)

# Labels, notes, logs, models, and what cameras, editors and recorders leave beside their files.
_NO_FOOTAGE = re.compile(
    r"(\.(txt|xml|json|jsonl|ndjson|geojson|ya?ml|toml|csv|tsv|names|data|labels|pbtxt|cache|npy|manifest|md|rst|pdf"
    r"|html?|docx?|xlsx?|ods|odt|log|tlog|gpx|kml|ini|cfg|db|py|sh|ipynb|pt|onnx|safetensors|xmp|aae|thm|lrv|lrf|srt"
    r"|ass|vtt|pp3|dop|tfw|jgw|pgw|prj|md5|sha256|db3-wal|db3-shm|db3-journal)|:zone\.identifier"
    r"|(^|\.)(readme|licen[cs]e|notice|copying))$",
    re.IGNORECASE,
)
# What file servers, operating systems and cameras keep for themselves: thumbnails, old versions and deleted files.
_SYSTEM_FOLDERS = {
    "__macosx", "@eadir", "@__thumb", "@recycle", "#recycle", "#snapshot", "@recently-snapshot", "$recycle.bin",
    "recycler", "system volume information", "lost+found", "thmbnl", "__pycache__",
}  # fmt: skip
_THUMBNAIL_FOLDER = re.compile(r"_*thumb(nail)?s?", re.IGNORECASE)
_NAMED = 4


def natural_key(path: Path | str) -> list[tuple[str, int]]:
    """A sort key that puts `frame2` before `frame10`."""
    return [(text, int(digits or -1)) for text, digits in re.findall(r"(\D*)(\d{0,30})", str(path))]


def some_names(names: Sequence[str]) -> str:
    """The first few names, for a message."""
    return ", ".join(names[:_NAMED]) + (f" and {len(names) - _NAMED:,} more" if len(names) > _NAMED else "")


def _walk(folder: Path, *, named: bool, on_skip: Callable[[Path], None] = lambda _: None) -> Iterator[Path]:
    """The user's own files. `on_skip` is told of folders that cannot be read, or are named as thumbnails."""
    seen = set()
    for parent, folders, names in os.walk(folder, True, lambda error: on_skip(Path(error.filename)), followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        if MANIFEST in names:
            results = set(results_to_pass_over(Path(parent), named=named and len(seen) == 1))
            folders[:], names = ([name for name in entries if name not in results] for entries in (folders, names))
        folders[:] = [name for name in folders if not name.startswith(".") and name.lower() not in _SYSTEM_FOLDERS]
        for name in list(filter(_THUMBNAIL_FOLDER.fullmatch, folders)):
            folders.remove(name)
            on_skip(Path(parent, name))
        yield from (Path(parent, name) for name in names if not name.startswith("."))


def files_under(folder: Path, suffixes: Collection[str], *, named: bool = True) -> list[Path]:
    """Files with these endings, in any case and at any depth.

    Hidden files, thumbnails and recycle bins are left out. So are this package's results, unless the user `named` their
    folder.
    """
    endings = tuple(suffixes)
    return sorted((file for file in _walk(folder, named=named) if file.name.lower().endswith(endings)), key=natural_key)


def bag_files(path: Path) -> list[Path]:
    """The storage files at `path`, which may be those of several bags; none if it is not a bag."""
    files = {
        file for file in (path.iterdir() if path.is_dir() else [path]) if BAG_FILE.search(file.name) and file.is_file()
    }
    # Playing a compressed bag leaves an unpacked twin beside each file.
    return sorted(
        (f for f in files if not f.name.startswith(".") and f.with_name(f"{f.name}.zstd") not in files), key=natural_key
    )


def _kind(name: str) -> str:
    kinds = {"videos": VIDEO_SUFFIXES, "pictures": IMAGE_SUFFIXES, "camera RAW files": RAW_SUFFIXES}
    known = (kind for kind, suffixes in kinds.items() if name.lower().endswith(suffixes))
    return "bags" if BAG_FILE.search(name) else next(known, "files of other kinds")


def passed_over(folders: Iterable[Path], root: Path, is_used: Callable[[Path], bool]) -> str:
    """What else in `folders` could be footage, kind by kind and named from `root`. It is empty if there is nothing."""
    skipped: list[Path] = []
    files = {file for folder in folders for file in _walk(folder, named=False, on_skip=skipped.append)}
    found: dict[str, list[Path]] = {"thumbnail or unreadable folders": skipped} if skipped else {}
    for file in files:
        if not _NO_FOOTAGE.search(file.name) and not is_used(file):
            found.setdefault(_kind(file.name), []).append(file)
    return "; ".join(
        f"{kind} ({some_names(sorted((os.path.relpath(path, root) for path in paths), key=natural_key))})"
        for kind, paths in sorted(found.items())
    )
