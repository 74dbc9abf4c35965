"""What the `Detector` needs of a back end."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from importlib import metadata
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from uw_perception.networks.model_file import ModelFile, code_checksum
from uw_perception.system.cache import cached
from uw_perception.system.subprocesses import call_with_torch

Shape = tuple[int, int, int]  # batch, height, width
Logits = tuple[NDArray[np.float32], NDArray[np.float32]]  # as `networks.deploy.Deployed` returns them

GPU_BATCH = 16


class Runner(ABC):
    """Runs one input shape. The caller draws into `canvas`, (batch, height, width, 3), and then calls `run`."""

    def __init__(self, shape: Shape) -> None:
        self.canvas: NDArray[np.uint8] = np.zeros((*shape, 3), np.uint8)

    @property
    def shape(self) -> Shape:
        batch, height, width, _ = self.canvas.shape
        return batch, height, width

    @abstractmethod
    def run(self) -> Logits:
        """Run the network on the canvas. The returned arrays are valid until the next call."""

    def run_first(self, count: int) -> Logits:
        """`run`, where only the first `count` pictures of the canvas matter."""
        return self.run()

    def wait_for_build(self) -> None:  # noqa: B027 - most runners are at full speed from the start
        """Wait until whatever is built in the background can serve the next run. Any thread may call this."""


class Backend(ABC):
    """A model on a device. `problems` lists what it has given up on since it was made, for diagnostics."""

    name: str
    batch_size = 1  # what suits it for offline work
    builds_slowly = False  # whether `runner` may take a second; if so, any thread may call it

    def __init__(self, model: ModelFile, device: str, precision: str) -> None:
        self.model, self.device, self.precision = model, device, precision
        self.problems: list[str] = []

    @abstractmethod
    def runner(self, shape: Shape) -> Runner:
        """A runner that serves from the moment that it is returned."""

    def __str__(self) -> str:
        return f"{self.name} {self.precision} on {self.device}"


@functools.cache
def _code_version() -> tuple[str, int]:
    return metadata.version("torch"), code_checksum()


def model_key(model: ModelFile) -> tuple[object, ...]:
    """What anything derived from `model` depends on."""
    return model.sha256, _code_version()


def cpu_onnx(model: ModelFile, *, int8: bool) -> Path:
    """The cached ONNX file that the CPU back ends run."""
    export = functools.partial(call_with_torch, "uw_perception.networks.deploy:export_for_cpu", model, int8)
    return cached((model_key(model), int8), ".onnx", export)
