"""TensorRT 10 and later, for a Jetson: a strongly typed engine, replayed inside the same CUDA graph."""

from __future__ import annotations

import functools
import tempfile
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from uw_perception.cache import cached
from uw_perception.errors import BackendError
from uw_perception.inference.backends.base import Shape
from uw_perception.inference.backends.cuda_graph import CudaGraphBackend, Forward
from uw_perception.inference.derived import model_key
from uw_perception.networks.model_file import ModelFile
from uw_perception.subprocesses import call_with_torch


@functools.cache
def _logger(trt: Any) -> Any:
    """TensorRT keeps the first logger that it is given, which must outlive everything else."""
    return trt.Logger(trt.Logger.WARNING)


def build_engine(trt: Any, model: ModelFile, precision: str, shape: Shape, path: Path) -> None:
    """The engine takes each tensor's type from the ONNX file, so coordinates and sums stay in fp32."""
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        onnx = Path(folder, "network.onnx")
        call_with_torch("uw_perception.networks.deploy:export_typed", model, precision, shape, onnx)
        content = onnx.read_bytes()
    builder = trt.Builder(_logger(trt))
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, _logger(trt))
    if not parser.parse(content):
        raise BackendError(f"TensorRT cannot parse the network: {parser.get_error(0)}")
    plan = builder.build_serialized_network(network, builder.create_builder_config())
    if plan is None:
        raise BackendError("TensorRT could not build an engine; its log says why. Is memory short?")
    path.write_bytes(bytes(plan))


class _Engine:
    """Enqueues on torch's current stream, which is how a capture records it."""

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
    name = "tensorrt"
    faster_form = "The TensorRT engine"

    def __init__(self, model: ModelFile, device: str, precision: str) -> None:
        import tensorrt

        if int(tensorrt.__version__.partition(".")[0]) < 10:
            raise BackendError(f"TensorRT {tensorrt.__version__} is too old; version 10 is needed")
        self._trt = tensorrt
        super().__init__(model, device, precision)

    def can_build(self) -> bool:
        return True

    def build(self, shape: Shape) -> Forward:
        gpu = torch.cuda.get_device_name(self.device), torch.cuda.get_device_capability(self.device)
        key = (model_key(self.model), self.precision, shape, gpu, self._trt.__version__)
        with torch.cuda.device(self.device):  # TensorRT uses the calling thread's device
            plan = cached(key, ".engine", functools.partial(build_engine, self._trt, self.model, self.precision, shape))
            return _Engine(self._trt, plan.read_bytes(), self.device)
