"""Where the package's own files are, and how files are written without risk of a half-written result."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def share_dir() -> Path:
    """The folder that holds `models/`, `config/` and `launch/`: the checkout, or the prefix's `share/`."""
    root = Path(__file__).resolve().parents[2]
    if (root / "package.xml").is_file():
        return root
    installed = (prefix / "share" / "uw_perception" for prefix in (root, *root.parents))
    return next((share for share in installed if share.is_dir()), root)


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` only if the block succeeds, and survives a power cut."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".partial-") as folder:
        scratch = Path(folder, path.name)
        yield scratch
        with scratch.open("rb") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
