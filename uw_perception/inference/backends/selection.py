"""Choose the fastest back end that gives the right answer on this computer."""

from __future__ import annotations

import importlib
import importlib.util
import logging
from typing import NamedTuple

from uw_perception.core.errors import BackendError, ConfigError, UnsupportedError
from uw_perception.inference.backends import parity
from uw_perception.inference.backends.base import Backend, Runner
from uw_perception.inference.backends.parity import require_agreement
from uw_perception.inference.devices import resolve_device
from uw_perception.networks.model_file import ModelFile
from uw_perception.system.hardware import cpu_features, is_x86
from uw_perception.system.subprocesses import torch_process

log = logging.getLogger(__name__)


class _Entry(NamedTuple):
    target: str
    library: str
    precisions: dict[str, tuple[str, ...]]  # by kind of device, fastest first


_BACKENDS = {
    "tensorrt": _Entry("tensorrt_gpu:TensorRtBackend", "tensorrt", {"cuda": ("fp16", "fp32")}),
    "cuda-graph": _Entry("cuda_graph:CudaGraphBackend", "torch", {"cuda": ("fp16", "fp32")}),
    "openvino": _Entry("openvino_cpu:OpenVinoBackend", "openvino", {"cpu": ("int8", "bf16", "fp32")}),
    "onnxruntime": _Entry("onnx_cpu:OnnxBackend", "onnxruntime", {"cpu": ("fp32",)}),
    "torch": _Entry("plain_torch:TorchBackend", "torch", {"cpu": ("fp32",), "cuda": ("fp32", "fp16")}),
}
_REFERENCE = ("torch", "fp32", "cpu")


def _obstacle(model: ModelFile, backend: str, precision: str) -> str | None:
    if importlib.util.find_spec(_BACKENDS[backend].library) is None:
        return f"the Python package {_BACKENDS[backend].library} is not installed"
    if backend == "openvino" and not is_x86():
        return "openvino is used on x86 processors only"
    if precision == "bf16" and "avx512_bf16" not in cpu_features():
        return "this processor has no bf16 instructions"
    if precision == "int8" and "avx2" not in cpu_features():
        return "this processor has no AVX2 instructions"
    if precision == "int8" and not model.int8_ranges:
        return "this model has no int8 ranges"
    return None


def candidates(model: ModelFile, device: str, backend: str, precision: str) -> list[tuple[str, str]]:
    """The `(back end, precision)` pairs that the request allows and that can run here, fastest first."""
    offered = [
        (name, p) for name, entry in _BACKENDS.items() for p in entry.precisions.get(device.partition(":")[0], ())
    ]
    asked = [(name, p) for name, p in offered if backend in ("auto", name) and precision in ("auto", p)]
    if not asked:
        choices = ", ".join(f"{name} {p}" for name, p in offered)
        raise ConfigError(
            f"The back end {backend!r} with precision {precision!r} does not run on {device}. These do: {choices}."
        )
    usable = [pair for pair in asked if _obstacle(model, *pair) is None]
    if not usable:
        raise UnsupportedError(f"Cannot use {' '.join(asked[-1])}: {_obstacle(model, *asked[-1])}. Leave both on auto.")
    return usable


def _checked_runner(backend: Backend) -> Runner:
    canvas, expected = parity.reference(backend.model)
    runner = backend.runner((1, canvas.shape[1], canvas.shape[2]))
    runner.canvas[:] = canvas
    require_agreement(expected, runner.run(), backend.precision)
    return runner


def first_that_agrees(
    model: ModelFile, device: str, pairs: list[tuple[str, str]], problems: list[str]
) -> tuple[Backend, list[Runner]]:
    """The first of `pairs` that matches the reference on a test frame, and any runner made for that.

    The back end's `problems` are the given ones, and those of the pairs passed over.
    """
    lasting = True
    with torch_process():
        for name, precision in pairs:
            module, class_name = _BACKENDS[name].target.split(":")
            try:
                backend_class = getattr(importlib.import_module(f"{__package__}.{module}"), class_name)
                backend: Backend = backend_class(model, device, precision)
                runners = [] if (name, precision, device) == _REFERENCE else [_checked_runner(backend)]
            except (BackendError, ImportError, RuntimeError) as error:
                problems = [*problems, f"{name} {precision} is not used: {error}"[:500]]
                log.warning("%s", problems[-1])
                lasting &= isinstance(error, (UnsupportedError, ImportError))
                continue
            backend.problems += problems
            return backend, runners
    kind = UnsupportedError if lasting else BackendError
    raise kind(f"No back end works on {device}. {'; '.join(problems)}. Run `uw-perception doctor`.")


def select(
    model: ModelFile, device: str, backend: str, precision: str, problems: list[str]
) -> tuple[Backend, list[Runner]]:
    """Resolve the device, and take `first_that_agrees` of the candidates that the request allows there."""
    problems = list(problems)
    device = resolve_device(device, problems)
    return first_that_agrees(model, device, candidates(model, device, backend, precision), problems)
