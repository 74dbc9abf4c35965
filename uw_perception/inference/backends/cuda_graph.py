"""NVIDIA GPUs: upload, network and download in one CUDA graph, compiled by Inductor where Triton exists."""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Callable

import torch
from torch import Tensor

from uw_perception.cache import cache_dir
from uw_perception.inference.backends.base import GPU_BATCH, Backend, Logits, Runner, Shape
from uw_perception.inference.backends.upgrading import EXCLUSIVE, UpgradingRunner
from uw_perception.networks.deploy import Deployed
from uw_perception.networks.model_file import ModelFile

Forward = Callable[[Tensor], tuple[Tensor, Tensor]]


class GraphRunner(Runner):
    """Replays `forward` between pinned host buffers. Every anchor comes back, so a crowded frame loses nothing."""

    def __init__(self, forward: Forward, pinned: Tensor, device: str) -> None:
        self.canvas = pinned.numpy()
        self._forward, self._pinned = forward, pinned
        self._stream = torch.cuda.Stream(device)
        self._graph: torch.cuda.CUDAGraph | None = None
        with torch.no_grad(), torch.cuda.stream(self._stream):
            self._input = pinned.to(device)
            for _ in range(2):  # libraries choose kernels and allocate on first use, which a capture forbids
                outputs = forward(self._input)
            self._outputs = [torch.empty(output.shape, dtype=output.dtype, pin_memory=True) for output in outputs]
        self._stream.synchronize()
        self._logits = (self._outputs[0].numpy(), self._outputs[1].numpy())

    def _enqueue(self) -> None:
        with torch.no_grad():
            self._input.copy_(self._pinned, non_blocking=True)
            for host, result in zip(self._outputs, self._forward(self._input), strict=True):
                host.copy_(result, non_blocking=True)

    def _capture_unless_building(self) -> None:
        if not EXCLUSIVE.acquire(blocking=False):
            return
        try:
            self._enqueue()  # cuDNN's and cuBLAS's handles are per thread, and this may be a new one
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
                self._enqueue()
            self._graph = graph
        finally:
            EXCLUSIVE.release()

    def run(self) -> Logits:
        with torch.cuda.stream(self._stream):
            if self._graph is None:
                self._capture_unless_building()
            if self._graph is None:
                self._enqueue()
            else:
                self._graph.replay()
        self._stream.synchronize()
        return self._logits


class CudaGraphBackend(Backend):
    name = "cuda-graph"
    batch_size = GPU_BATCH
    faster_form = "The compiled graph"

    def __init__(self, model: ModelFile, device: str, precision: str) -> None:
        super().__init__(model, device, precision)
        network = Deployed(model, precision)
        with EXCLUSIVE:
            self._network = network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
            torch.cuda.synchronize(device)

    def can_build(self) -> bool:
        return importlib.util.find_spec("triton") is not None

    def build(self, shape: Shape) -> Forward:
        """The slow step, run beside inference."""
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(cache_dir() / "inductor")  # the default is lost on reboot
        # Frozen graphs hold their weights as constants, so each shape of each model is compiled apart.
        torch._dynamo.config.cache_size_limit = 256
        compiled: Forward = torch.compile(self._network, dynamic=False, options={"freezing": True})
        return compiled

    def runner(self, shape: Shape) -> Runner:
        pinned = torch.zeros((*shape, 3), dtype=torch.uint8, pin_memory=True)
        plain = GraphRunner(self._network, pinned, self.device)
        if not self.can_build():
            return plain
        return UpgradingRunner(
            plain, lambda: GraphRunner(self.build(shape), pinned, self.device), self.faster_form, self
        )
