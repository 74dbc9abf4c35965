"""TensorRT 10 and later, for a Jetson: a strongly typed engine, replayed inside the same CUDA graph."""

from __future__ import annotations

import functools
import importlib
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from uw_perception.core.errors import BackendError, UnsupportedError
from uw_perception.inference.backends.base import Shape, model_key
from uw_perception.inference.backends.cuda_graph import CudaGraphBackend
from uw_perception.inference.backends.upgrade import built_aside
from uw_perception.inference.graph_pool import outside_captures
from uw_perception.networks.compiled import Forward
from uw_perception.networks.deploy import export_typed
from uw_perception.networks.model_file import ModelFile
from uw_perception.system import cache

WORKSPACE_BYTES = 2**30  # the default is the whole device, which on a Jetson is the vehicle's memory too


@functools.cache
def _logger(trt: Any) -> Any:
    """The process's one logger for TensorRT.

    TensorRT keeps the first logger that it is given, which must outlive everything else.
    """
    return trt.Logger(trt.Logger.WARNING)


def build_engine(
    library: str, model: ModelFile, precision: str, device: str, shape: Shape, timings_key: cache.Key, path: Path
) -> None:
    """Write an engine, which takes each tensor's type from the ONNX file, so coordinates and sums stay in fp32.

    The kernels' timings are cached under `timings_key`, which shortens the builds of other shapes and models.
    """
    trt, onnx = importlib.import_module(library), path.with_suffix(".onnx")
    export_typed(model, precision, shape, onnx)
    if device != "cpu":
        torch.cuda.set_device(device)  # TensorRT uses the calling thread's device
    builder = trt.Builder(_logger(trt))
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, _logger(trt))
    if not parser.parse(onnx.read_bytes()):
        raise BackendError(f"TensorRT cannot parse the network: {parser.get_error(0)}")
    config = builder.create_builder_config()
    config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, WORKSPACE_BYTES)
    earlier = cache.lookup(timings_key, ".timings")
    timings = config.create_timing_cache(earlier.read_bytes() if earlier else b"")
    if timings is not None:
        config.set_timing_cache(timings, False)
    plan = builder.build_serialized_network(network, config)
    if plan is None:
        raise BackendError("TensorRT could not build an engine; its log says why. Is memory short?")
    path.write_bytes(bytes(plan))
    if timings is not None and (measured := timings.serialize()) is not None:
        cache.store(timings_key, ".timings", lambda file: file.write_bytes(bytes(measured)))


class _Engine:
    """A loaded engine. It enqueues on torch's current stream, which is how a capture records it."""

    def __init__(self, trt: Any, plan: bytes, device: str) -> None:
        self._runtime = trt.Runtime(_logger(trt))
        self._engine = self._runtime.deserialize_cuda_engine(plan)
        self._context = None if self._engine is None else self._engine.create_execution_context()
        if self._context is None:
            raise BackendError("TensorRT cannot load its engine; its log says why")
        self._outputs = {
            name: torch.empty(tuple(self._engine.get_tensor_shape(name)), dtype=torch.float32, device=device)
            for name in ("boxes", "classes")
        }

    def __call__(self, canvas: Tensor) -> tuple[Tensor, Tensor]:
        assert self._context is not None
        for name, tensor in {"canvas": canvas, **self._outputs}.items():
            self._context.set_tensor_address(name, tensor.data_ptr())
        if not self._context.execute_async_v3(torch.cuda.current_stream().cuda_stream):
            raise BackendError("TensorRT could not run its engine")
        return self._outputs["boxes"], self._outputs["classes"]


class TensorRtBackend(CudaGraphBackend):
    """The CUDA graph back end with a TensorRT engine as its faster form."""

    name = "tensorrt"
    faster_form = "The TensorRT engine"

    def __init__(self, model: ModelFile, device: str, precision: str) -> None:
        import tensorrt

        if int(tensorrt.__version__.partition(".")[0]) < 10:
            raise UnsupportedError(f"TensorRT {tensorrt.__version__} is too old; version 10 is needed")
        self._trt = tensorrt
        super().__init__(model, device, precision)

    def can_build(self) -> bool:
        return True

    def faster_forward(self, shape: Shape) -> Forward:
        platform = self.gpu, self._trt.__version__
        key = (model_key(self.model), self.precision, shape, platform)
        arguments = ("tensorrt", self.model, self.precision, self.device, shape, platform)
        plan = built_aside(key, ".engine", f"{__name__}:build_engine", *arguments).read_bytes()
        with outside_captures(), torch.cuda.device(self.device):
            return _Engine(self._trt, plan, self.device)
