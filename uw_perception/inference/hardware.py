"""What this computer offers, found without importing torch unless there is a GPU."""

from __future__ import annotations

import ctypes
import functools
import gc
import logging
import os
import platform
import re
import sys
from pathlib import Path

import psutil

from uw_perception.errors import BackendError, ConfigError
from uw_perception.memory import release_free_pages

log = logging.getLogger(__name__)


def is_x86() -> bool:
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


def nvidia_gpu_count() -> int:
    """Ask the driver itself."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return 0
    count = ctypes.c_int()
    return count.value if driver.cuInit(0) == 0 and driver.cuDeviceGetCount(ctypes.byref(count)) == 0 else 0


def _cuda_problem(index: int) -> str | None:
    gpus = nvidia_gpu_count()
    if index >= gpus:
        return f"the NVIDIA driver reports {gpus} GPUs"
    import torch

    if not torch.cuda.is_available():
        return (
            f"torch {torch.__version__} cannot use this GPU; install the build for its driver (on a Jetson, NVIDIA's)"
        )
    return None


def resolve_device(device: str) -> str:
    """`auto`, `cpu`, `cuda` or `cuda:N` becomes `cpu` or `cuda:N`."""
    named = re.fullmatch(r"auto|cpu|cuda(?::(\d+))?", device)
    if not named:
        raise ConfigError(f"Unknown device {device!r}; use auto, cpu, cuda or cuda:N.")
    if device == "cpu" or (device == "auto" and not nvidia_gpu_count()):
        return "cpu"
    index = int(named[1] or 0)
    problem = _cuda_problem(index)
    if problem is None:
        return f"cuda:{index}"
    if device != "auto":
        raise BackendError(f"Cannot use the device {device}: {problem}. To run without a GPU, choose the device cpu.")
    log.warning("Running on the CPU: %s.", problem)
    return "cpu"


def free_device_memory() -> None:
    """Give back what dropped detectors held. torch keeps freed GPU memory for itself otherwise."""
    gc.collect()
    release_free_pages()
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        from uw_perception.inference.backends.upgrading import EXCLUSIVE

        if EXCLUSIVE.acquire(blocking=False):  # emptying the cache would break a capture on another thread
            try:
                torch.cuda.empty_cache()
            finally:
                EXCLUSIVE.release()
