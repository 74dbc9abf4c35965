"""Where the package's own files are, and how files are written without risk of a half-written result."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PathLike = str | os.PathLike[str]


def share_dir() -> Path:
    """The folder that holds `models/`, `config/` and `launch/`: the checkout, or the prefix's `share/`."""
    root = Path(__file__).resolve().parents[2]
    if (root / "package.xml").is_file():
        return root
    installed = (prefix / "share" / "uw_perception" for prefix in (root, *root.parents))
    return next((share for share in installed if share.is_dir()), root)


def partial_name(path: Path, number: int = 1) -> Path:
    """The name of an unfinished file: for `dive.csv`, `dive.partial.csv` and then `dive.partial-2.csv`."""
    return path.with_name(f"{path.stem}.partial{f'-{number}' * (number > 1)}{path.suffix}")


def sync(path: Path) -> None:
    """Make a file's content survive a power cut."""
    with path.open("rb") as file:
        os.fsync(file.fileno())


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` only if the block succeeds. The folder must have one writer."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = partial_name(path)
    try:
        yield scratch
        sync(scratch)
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)
