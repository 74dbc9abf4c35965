"""Find files of each kind, in the order in which a person would number them."""

from __future__ import annotations

import os
import re
from collections.abc import Collection
from pathlib import Path

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
BAG_FILE = re.compile(r"\.(mcap|db3|bag)(?:\.zstd|\.active)?$", re.IGNORECASE)


def natural_key(path: Path | str) -> list[tuple[str, int]]:
    """Sorts `frame2` before `frame10`."""
    return [(text, int(digits or -1)) for text, digits in re.findall(r"(\D*)(\d{0,30})", str(path))]


def files_under(folder: Path, suffixes: Collection[str]) -> list[Path]:
    """Files with these endings, in any case and at any depth, without hidden ones or macOS's archive litter."""
    found: list[Path] = []
    seen = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = [name for name in folders if not name.startswith(".") and name != "__MACOSX"]
        found += [
            Path(parent, name) for name in names if name.lower().endswith(tuple(suffixes)) and not name.startswith(".")
        ]
    return sorted(found, key=natural_key)


def bag_files(path: Path) -> list[Path]:
    """The storage files of the bag at `path`; none if it is not a bag."""
    files = [
        file for file in (path.iterdir() if path.is_dir() else [path]) if BAG_FILE.search(file.name) and file.is_file()
    ]
    # Playing a compressed bag leaves an unpacked twin beside each file.
    return sorted(
        (f for f in files if not f.name.startswith(".") and f.with_name(f"{f.name}.zstd") not in files), key=natural_key
    )
