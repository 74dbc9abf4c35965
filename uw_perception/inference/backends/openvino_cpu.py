"""OpenVINO, for x86 processors."""

from __future__ import annotations

import functools
import threading
from pathlib import Path
from typing import Any

import numpy as np

from uw_perception.inference.backends.base import Backend, Logits, Runner, Shape, cpu_onnx
from uw_perception.networks.model_file import ModelFile
from uw_perception.system.cache import cached
from uw_perception.system.hardware import cpu_features, cpu_threads
from uw_perception.system.host import offline_imports
from uw_perception.system.tasks import Task

with offline_imports():
    import openvino

_MAX_STREAMS = 8
_CORE_LOCK = threading.Lock()


@functools.cache
def _shared_core() -> Any:
    def start() -> Any:
        core = openvino.Core()
        core.get_versions("CPU")  # loads the plugin
        return core

    return Task(start, "uw-openvino").result()


def _core() -> Any:
    """The process's one `Core`, whose CPU plugin is loaded on a thread that then ends.

    Each copy of the plugin gives the thread that loads it a new signal stack, and frees that stack when it is dropped.
    Unless copies are dropped on that thread and in reverse order, the next signal is handled on freed memory.
    """
    with _CORE_LOCK:
        return _shared_core()


class _OpenVinoRunner(Runner):
    """A runner with a request for each picture of a batch: a core for each is faster than all cores for one."""

    def __init__(self, shape: Shape, compiled: Any) -> None:
        super().__init__(shape)
        boxes, classes = (np.empty((shape[0], *list(output.shape)[1:]), np.float32) for output in compiled.outputs)
        self._logits = boxes, classes
        arrays: tuple[Any, ...] = self.canvas, boxes, classes
        self._requests = [compiled.create_infer_request() for _ in self.canvas]
        for slot, request in enumerate(self._requests):
            for port, array in zip((*compiled.inputs, *compiled.outputs), arrays, strict=True):
                request.set_tensor(port, openvino.Tensor(array[slot : slot + 1], shared_memory=True))

    def run(self) -> Logits:
        return self.run_first(len(self._requests))

    def run_first(self, count: int) -> Logits:
        if count == 1:  # on this thread, which saves waking another
            self._requests[0].infer(share_outputs=True)
            return self._logits
        for request in self._requests[:count]:
            request.start_async()
        for request in self._requests[:count]:
            request.wait()
        return self._logits


class OpenVinoBackend(Backend):
    """The OpenVINO back end. Each shape is compiled once, and cached."""

    name = "openvino"
    builds_slowly = True

    def __init__(self, model: ModelFile, device: str, precision: str) -> None:
        super().__init__(model, device, precision)
        onnx = cpu_onnx(model, int8=precision == "int8")
        self._onnx_name, self._onnx = onnx.name, onnx.read_bytes()  # the cache may be cleared while we run
        self._core = _core()
        self._streams = min(cpu_threads(), _MAX_STREAMS)
        self.batch_size = 2 * self._streams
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
            graph.reshape([1, *shape[1:], 3])
            path.write_bytes(self._core.compile_model(graph, "CPU", self._config).export_model().getvalue())

        key = (self._onnx_name, shape[1:], self._config, sorted(cpu_features()), openvino.get_version())
        blob = cached(key, ".openvino", build).read_bytes()
        config = self._config | ({"NUM_STREAMS": self._streams} if shape[0] > 1 else {})
        return _OpenVinoRunner(shape, self._core.import_model(blob, "CPU", config))
