"""The per-user cache of whatever is derived from a model. Any of it can be deleted at any time."""

from __future__ import annotations

import atexit
import functools
import hashlib
import logging
import os
import shutil
import tempfile
import zlib
from collections.abc import Callable
from pathlib import Path

log = logging.getLogger(__name__)


@functools.cache
def _usable_cache(wanted: Path) -> Path:
    try:
        wanted.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=wanted).close()
    except OSError as error:
        log.warning("Cannot write to %s (%s), so every start is slow. Set UW_PERCEPTION_CACHE.", wanted, error.strerror)
        wanted = Path(tempfile.mkdtemp(prefix="uw_perception-"))
        atexit.register(shutil.rmtree, wanted, ignore_errors=True)
    return wanted


def wanted_cache_dir() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "uw_perception")
    return Path(os.environ.get("UW_PERCEPTION_CACHE") or default)


def cache_dir() -> Path:
    """The user's cache, or a folder that lasts as long as the process where that is read-only."""
    return _usable_cache(wanted_cache_dir())


def cached(key: tuple[object, ...], suffix: str, build: Callable[[Path], object]) -> Path:
    """The file for `key`, which `build(path)` writes unless an intact one exists.

    The name ends in the content's checksum, so a damaged entry is rebuilt instead of being handed to native code.
    """
    folder, stem = cache_dir(), hashlib.sha256(repr(key).encode()).hexdigest()[:24]

    def sealed(path: Path) -> Path:
        return folder / f"{stem}-{zlib.crc32(path.read_bytes()):08x}{suffix}"

    for entry in folder.glob(f"{stem}-*{suffix}"):
        if sealed(entry) == entry:
            return entry
        log.warning("The cache entry %s is damaged; building it again.", entry)
        entry.unlink(missing_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".partial-") as scratch:
        built = Path(scratch, stem + suffix)
        build(built)
        return built.replace(sealed(built))
