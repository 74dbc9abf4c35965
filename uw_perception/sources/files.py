"""Find a source's files in the order in which a person would number them."""

from __future__ import annotations

import os
import re
from collections.abc import Collection
from pathlib import Path

from uw_perception.system.outputs import MANIFEST, results_to_pass_over

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp", ".ppm", ".pgm")
BAG_SUFFIXES = (".mcap", ".db3", ".bag")
BAG_FILE = re.compile(r"\.(mcap|db3|bag)(?:\.zstd|\.active)?$", re.IGNORECASE)


def natural_key(path: Path | str) -> list[tuple[str, int]]:
    """A sort key that puts `frame2` before `frame10`."""
    return [(text, int(digits or -1)) for text, digits in re.findall(r"(\D*)(\d{0,30})", str(path))]


def files_under(folder: Path, suffixes: Collection[str], *, named: bool = True) -> list[Path]:
    """Files with these endings, in any case and at any depth.

    Hidden files, macOS's archive litter and this package's results are left out, unless the user `named` their folder.
    """
    found: list[Path] = []
    seen = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        if MANIFEST in names:
            results = set(results_to_pass_over(Path(parent), named=named and len(seen) == 1))
            folders[:], names = ([name for name in entries if name not in results] for entries in (folders, names))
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
