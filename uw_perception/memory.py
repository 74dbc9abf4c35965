"""Keep glibc from mapping fresh pages for every large array: the page faults can cost more than the work."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def reuse_large_buffers(*, largest: int = 32 * 2**20, spare: int = 256 * 2**20) -> None:
    """From now on, buffers up to `largest` bytes come from the heap, which may keep `spare` bytes unused.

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
