"""The per-user cache of whatever is derived from a model. Any of it can be deleted at any time."""

from __future__ import annotations

import atexit
import contextlib
import functools
import hashlib
import logging
import os
import re
import shutil
import tempfile
import time
import zlib
from collections.abc import Callable
from pathlib import Path

from uw_perception.core.errors import ConfigError

log = logging.getLogger(__name__)

DEFAULT_MEGABYTES = 2000
_ENTRY = re.compile(r"[0-9a-f]{24}-[0-9a-f]{8}\.\w+")  # the folder may hold other files, which are never touched
_SCRATCH = ".partial-cache-"
_ABANDONED_SECONDS = 24 * 3600

Key = tuple[object, ...]

_kept: set[Path] = set()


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
    """Where the cache is meant to be, whether or not that is writable."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "uw_perception")
    return Path(os.environ.get("UW_PERCEPTION_CACHE") or default)


def cache_dir() -> Path:
    """The user's cache, or a folder that lasts as long as the process where that is read-only."""
    return _usable_cache(wanted_cache_dir())


def _limit_bytes() -> int:
    text = os.environ.get("UW_PERCEPTION_CACHE_MB") or str(DEFAULT_MEGABYTES)
    if not text.isdecimal():
        raise ConfigError(f"UW_PERCEPTION_CACHE_MB must be a whole number of megabytes, not {text!r}.")
    return int(text) * 10**6


def _prune(limit: int, newest: Path) -> None:
    """Remove the entries that were used longest ago until the rest fit, and what killed builds left behind."""
    entries = []
    for path in newest.parent.iterdir():
        with contextlib.suppress(OSError):  # other processes prune too
            status = path.stat()
            if _ENTRY.fullmatch(path.name):
                entries.append((status.st_mtime_ns, status.st_size, path))
            elif path.name.startswith(_SCRATCH) and time.time() - status.st_mtime > _ABANDONED_SECONDS:
                shutil.rmtree(path)
    excess = sum(size for _, size, _ in entries) - limit
    for _, size, path in sorted(entries):
        if excess > 0 and path != newest and path not in _kept:
            excess -= size
            with contextlib.suppress(OSError):
                path.unlink()


def keep(entry: Path) -> Path:
    """Spare an entry that will be read again from this process's pruning."""
    _kept.add(entry)
    return entry


def _stem(key: Key) -> str:
    return hashlib.sha256(repr(key).encode()).hexdigest()[:24]


def _entry_for(key: Key, file: Path) -> Path:
    """The cache's name for a file.

    The name ends in the content's checksum, so a damaged entry is rebuilt instead of being handed to native code.
    """
    return cache_dir() / f"{_stem(key)}-{zlib.crc32(file.read_bytes()):08x}{file.suffix}"


def lookup(key: Key, suffix: str) -> Path | None:
    """The intact entry for `key`, if there is one."""
    for entry in cache_dir().glob(f"{_stem(key)}-*{suffix}"):
        with contextlib.suppress(FileNotFoundError):
            if _entry_for(key, entry) == entry:
                with contextlib.suppress(PermissionError):  # it may be another user's
                    os.utime(entry)
                return entry
            log.warning("The cache entry %s is damaged; building it again.", entry)
            entry.unlink()
    return None


def store(key: Key, suffix: str, build: Callable[[Path], object]) -> Path:
    """Make what `build(path)` writes the entry for `key`. It may put scratch files beside `path`."""
    limit, folder = _limit_bytes(), cache_dir()
    folder.mkdir(parents=True, exist_ok=True)
    earlier = set(folder.glob(f"{_stem(key)}-*{suffix}"))
    with tempfile.TemporaryDirectory(dir=folder, prefix=_SCRATCH, ignore_cleanup_errors=True) as scratch:
        built = Path(scratch, _stem(key) + suffix)
        build(built)
        entry = built.replace(_entry_for(key, built))
    for replaced in earlier - {entry}:
        replaced.unlink(missing_ok=True)
    _prune(limit, entry)
    return entry


def cached(key: Key, suffix: str, build: Callable[[Path], object]) -> Path:
    """The file for `key`, which `build(path)` writes unless an intact one exists."""
    return lookup(key, suffix) or store(key, suffix, build)
