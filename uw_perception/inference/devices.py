"""Choose between the CPU and a GPU. torch is imported only if there is a GPU."""

from __future__ import annotations

import ctypes
import gc
import logging
import os
import re
import sys

from uw_perception.core.errors import BackendError, ConfigError, UnsupportedError
from uw_perception.system.hardware import release_free_pages

log = logging.getLogger(__name__)

_STUB_DRIVER, _NO_DEVICE = 34, 100  # CUDA's error codes
_NO_KERNELS = re.compile(r"no kernel image|invalid device function|ARCH_MISMATCH|PTX|unable to find an engine")


def _ask_driver() -> tuple[int, int]:
    """The NVIDIA driver's status, which is 0 if it works, and its number of GPUs."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return _NO_DEVICE, 0
    count = ctypes.c_int()
    return driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)), count.value


def nvidia_gpu_count() -> int:
    """The number of GPUs that the NVIDIA driver reports."""
    return _ask_driver()[1]


def describe_gpu(device: str) -> str:
    """A GPU's name, architecture and memory, and what torch was built for."""
    import torch

    gpu = torch.cuda.get_device_properties(device)
    return (
        f"{gpu.name}, sm_{gpu.major}{gpu.minor}, {gpu.total_memory / 1e9:.0f} GB; "
        f"torch has CUDA {torch.version.cuda} and kernels for {' '.join(torch.cuda.get_arch_list())}"
    )


def _run_kernels(device: str) -> None:
    """Raise `BackendError` unless torch can really compute on the device.

    torch accepts a GPU that it has no kernels for, or that is busy, until it runs something.
    """
    import torch

    remedy = "install the build for this GPU and its driver (on a Jetson, NVIDIA's)"
    if not torch.cuda.is_available():
        raise UnsupportedError(f"torch {torch.__version__} cannot use this GPU; {remedy}")
    try:
        ones = torch.ones(1, 1, 3, 3, device=device)
        torch.nn.functional.conv2d(ones, ones).item()
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        if _NO_KERNELS.search(cause):
            raise UnsupportedError(
                f"torch {torch.__version__} has no kernels for this GPU ({cause}); {remedy}"
            ) from error
        raise BackendError(f"it is busy or recovering ({cause}); try again") from error


def resolve_device(device: str, problems: list[str] | None = None) -> str:
    """Turn `auto`, `cpu`, `cuda` or `cuda:N` into `cpu` or `cuda:N`.

    If `auto` passes over a GPU, the reason is logged and added to `problems`. A GPU that is only busy is an error.
    """
    named = re.fullmatch(r"auto|cpu|cuda(?::(\d{1,4}))?", device)
    if not named:
        raise ConfigError(f"Unknown device {device!r}; use auto, cpu, cuda or cuda:N.")
    if device == "cpu":
        return "cpu"
    index, (status, gpus) = int(named[1] or 0), _ask_driver()
    driver_fails = status not in (0, _NO_DEVICE, _STUB_DRIVER)
    if device == "auto" and not (gpus or driver_fails):
        return "cpu"
    try:
        if driver_fails:
            raise BackendError(f"the NVIDIA driver does not start (CUDA error {status})")
        if index >= gpus:
            raise UnsupportedError(f"the NVIDIA driver reports {gpus} GPUs")
        _run_kernels(f"cuda:{index}")
    except BackendError as error:
        if device != "auto" or not (driver_fails or isinstance(error, UnsupportedError)):
            message = f"Cannot use the device cuda:{index}: {error}. To run without a GPU, choose the device cpu."
            raise type(error)(message) from error
        problem = f"Running on the CPU: {error}."
        log.warning("%s", problem)
        if problems is not None:
            problems.append(problem)
        return "cpu"
    return f"cuda:{index}"


def free_device_memory() -> None:
    """Give back what dropped detectors held."""
    gc.collect()
    release_free_pages()
    if "torch" in sys.modules:
        from uw_perception.inference.graph_pool import release_cached_memory

        release_cached_memory()
