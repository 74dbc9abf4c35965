"""ONNX Runtime, for processors other than x86."""

from __future__ import annotations

from uw_perception.inference.backends.base import Backend, Logits, Runner, Shape, cpu_onnx
from uw_perception.networks.model_file import ModelFile
from uw_perception.system.hardware import cpu_threads
from uw_perception.system.host import offline_imports

with offline_imports():
    import onnxruntime


class _OnnxRunner(Runner):
    def __init__(self, shape: Shape, onnx: bytes) -> None:
        super().__init__(shape)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = cpu_threads()
        options.log_severity_level = 3
        options.add_session_config_entry("session.force_spinning_stop", "1")  # between frames, leave the cores idle
        for name, size in zip(("batch", "height", "width"), shape, strict=True):
            options.add_free_dimension_override_by_name(name, size)
        self._session = onnxruntime.InferenceSession(onnx, options, providers=["CPUExecutionProvider"])

    def run(self) -> Logits:
        boxes, classes = self._session.run(None, {"canvas": self.canvas})
        return boxes, classes


class OnnxBackend(Backend):
    """The ONNX Runtime back end, in fp32."""

    name = "onnxruntime"

    def __init__(self, model: ModelFile, device: str, precision: str) -> None:
        super().__init__(model, device, precision)
        self._onnx = cpu_onnx(model, int8=False).read_bytes()

    def runner(self, shape: Shape) -> Runner:
        return _OnnxRunner(shape, self._onnx)
