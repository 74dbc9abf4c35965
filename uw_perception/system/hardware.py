"""The processor, and how glibc hands out memory."""

from __future__ import annotations

import ctypes
import functools
import os
import platform
import re
from pathlib import Path

import psutil

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def is_x86() -> bool:
    """Whether this is a 64-bit x86 computer."""
    return platform.machine().lower() in ("x86_64", "amd64")


@functools.cache
def cpu_features() -> frozenset[str]:
    """Linux's flags for the processor; none on other systems."""
    cpuinfo = Path("/proc/cpuinfo")
    flags = re.search(r"^flags\s*:(.*)", cpuinfo.read_text() if cpuinfo.exists() else "", re.MULTILINE)
    return frozenset(flags[1].split() if flags else ())


def cpu_threads() -> int:
    """The physical cores that this process may use."""
    cores = psutil.cpu_count(logical=False) or 1
    return min(cores, len(os.sched_getaffinity(0))) if hasattr(os, "sched_getaffinity") else cores


def reuse_large_buffers(*, largest: int = 32 * 2**20, spare: int = 256 * 2**20) -> None:
    """Keep glibc from mapping fresh pages for each large array, whose page faults can cost more than the work.

    From now on, buffers up to `largest` bytes come from the heap, which may keep `spare` bytes unused.

    The defaults suit frames: a 4K one has 25 MB.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, largest)
        libc.mallopt(_M_TRIM_THRESHOLD, spare)


def release_free_pages() -> None:
    """Give the system back what a one-off job, such as loading a network, left unused in the heap."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
