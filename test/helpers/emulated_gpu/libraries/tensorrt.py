"""The part of TensorRT's API that the product uses. An engine is its ONNX file, which ONNX Runtime runs.

$EMULATED_TENSORRT names a folder. A build writes its process id to `building` there, and lasts while `hold` exists.
It then fails if `fail` exists, and samples the nearest pixel instead of interpolating if `nearest` does.
"""

import ctypes
import os
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime

__version__ = "10.3.0"
NetworkDefinitionCreationFlag = SimpleNamespace(STRONGLY_TYPED=1)
MemoryPoolType = SimpleNamespace(WORKSPACE=0)


class Logger:
    WARNING = 2

    def __init__(self, severity):
        pass


class OnnxParser:
    def __init__(self, network, logger):
        self._network = network

    def parse(self, content):
        self._network.model = onnx.load_from_string(content)
        return True


class _Config:
    def set_memory_pool_limit(self, pool, size):
        self.workspace = size

    def create_timing_cache(self, content):
        return SimpleNamespace(given=content, serialize=lambda: content + b"+")

    def set_timing_cache(self, timings, ignore_mismatch):
        self.timings = timings


class Builder:
    create_builder_config = _Config

    def __init__(self, logger):
        pass

    def create_network(self, flags):
        return SimpleNamespace()

    def build_serialized_network(self, network, config):
        folder = Path(os.environ["EMULATED_TENSORRT"])
        (folder / "settings").write_text(f"{config.workspace} {len(config.timings.given)}")
        (folder / "pid").write_text(str(os.getpid()))
        (folder / "pid").rename(folder / "building")
        while (folder / "hold").exists():
            time.sleep(0.05)
        for node in network.model.graph.node:
            if node.op_type == "GridSample" and (folder / "nearest").exists():
                next(attribute for attribute in node.attribute if attribute.name == "mode").s = b"nearest"
        return None if (folder / "fail").exists() else network.model.SerializeToString()


class _Engine:
    def __init__(self, plan):
        self._session = onnxruntime.InferenceSession(plan)
        (canvas,) = self._session.get_inputs()
        outputs = self._session.run(None, {"canvas": np.zeros(canvas.shape, np.uint8)})
        self._shapes = {"canvas": canvas.shape, "boxes": outputs[0].shape, "classes": outputs[1].shape}
        self._addresses = {}

    def create_execution_context(self):
        return self

    def get_tensor_shape(self, name):
        return self._shapes[name]

    def set_tensor_address(self, name, address):
        self._addresses[name] = address

    def _array(self, name, kind):
        return np.ctypeslib.as_array(ctypes.cast(self._addresses[name], ctypes.POINTER(kind)), self._shapes[name])

    def _run(self):
        outputs = self._session.run(None, {"canvas": self._array("canvas", ctypes.c_uint8)})
        self._array("boxes", ctypes.c_float)[:], self._array("classes", ctypes.c_float)[:] = outputs

    def execute_async_v3(self, stream):
        from emulated_gpu import launch

        launch(self._run)
        return True


class Runtime:
    deserialize_cuda_engine = _Engine

    def __init__(self, logger):
        pass
