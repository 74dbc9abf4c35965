"""OpenVINO, for x86 processors."""

from __future__ import annotations

import functools
import sys
from pathlib import Path
from typing import Any

from uw_perception.cache import cached
from uw_perception.inference.backends.base import Backend, Logits, Runner, Shape
from uw_perception.inference.derived import cpu_onnx
from uw_perception.inference.hardware import cpu_features, cpu_threads
from uw_perception.networks.model_file import ModelFile


@functools.cache
def _openvino() -> Any:
    """The runtime without its model converter, which sends telemetry as soon as it is imported."""
    converter = "openvino.tools.ovc"
    hidden = sys.modules.setdefault(converter, None) is None  # type: ignore[arg-type]
    try:
        import openvino
    finally:
        if hidden:
            del sys.modules[converter]
    return openvino


class _OpenVinoRunner(Runner):
    def __init__(self, shape: Shape, compiled: Any) -> None:
        super().__init__(shape)
        self._request = compiled.create_infer_request()
        self._request.set_input_tensor(_openvino().Tensor(self.canvas, shared_memory=True))

    def run(self) -> Logits:
        boxes, classes = self._request.infer(share_outputs=True).to_tuple()
        return boxes, classes


class OpenVinoBackend(Backend):
    name = "openvino"

    def __init__(self, model: ModelFile, device: str, precision: str) -> None:
        super().__init__(model, device, precision)
        onnx = cpu_onnx(model, int8=precision == "int8")
        self._onnx_name, self._onnx = onnx.name, onnx.read_bytes()  # the cache may be cleared while we run
        self._core = _openvino().Core()
        bf16 = precision != "fp32" and "avx512_bf16" in cpu_features()
        self._config: dict[str, Any] = {
            "PERFORMANCE_HINT": "LATENCY",
            "INFERENCE_PRECISION_HINT": "bf16" if bf16 else "f32",
            "INFERENCE_NUM_THREADS": cpu_threads(),
            "ENABLE_CPU_PINNING": False,  # a vehicle's other processes need the cores too
        }

    def runner(self, shape: Shape) -> Runner:
        def build(path: Path) -> None:
            graph = self._core.read_model(self._onnx)
            graph.reshape([*shape, 3])
            path.write_bytes(self._core.compile_model(graph, "CPU", self._config).export_model().getvalue())

        key = (self._onnx_name, shape, self._config, sorted(cpu_features()), _openvino().get_version())
        blob = cached(key, ".openvino", build).read_bytes()
        return _OpenVinoRunner(shape, self._core.import_model(blob, "CPU", self._config))
