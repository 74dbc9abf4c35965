"""NVIDIA GPUs: upload, network and download in one CUDA graph, compiled by Inductor where Triton exists."""

from __future__ import annotations

import functools
import importlib.util

import torch
from torch import Tensor

from uw_perception.inference.backends.base import GPU_BATCH, Backend, Logits, Runner, Shape, model_key
from uw_perception.inference.backends.upgrade import UpgradingRunner, built_aside
from uw_perception.inference.graph_pool import Graph, GraphPool, outside_captures
from uw_perception.networks import compiled
from uw_perception.networks.compiled import Forward
from uw_perception.networks.deploy import channels_last
from uw_perception.networks.model_file import ModelFile

_TRITON_CAPABILITY = (7, 0)


class GraphRunner(Runner):
    """Replays `forward` between pinned host buffers. Every anchor comes back, so a crowded frame loses nothing."""

    def __init__(self, forward: Forward, pinned: Tensor, device: str, pool: GraphPool) -> None:
        self.canvas = pinned.numpy()
        self._forward, self._pinned, self._pool, self._graph = forward, pinned, pool, Graph()
        stream = torch.cuda.Stream(device)  # frames on the pool's stream must not queue behind this
        with outside_captures(), torch.no_grad(), torch.cuda.stream(stream):
            self._input = pinned.to(device, copy=True)
            outputs = forward(self._input)  # libraries choose kernels and allocate on first use
            self._outputs = [torch.empty(output.shape, dtype=output.dtype, pin_memory=True) for output in outputs]
            stream.synchronize()
        self._logits = (self._outputs[0].numpy(), self._outputs[1].numpy())

    def _enqueue(self) -> None:
        with torch.no_grad():
            self._input.copy_(self._pinned, non_blocking=True)
            for host, result in zip(self._outputs, self._forward(self._input), strict=True):
                host.copy_(result, non_blocking=True)

    def run(self) -> Logits:
        with torch.cuda.stream(self._pool.stream):
            if self._graph.captured is None:
                self._enqueue()  # cuDNN and cuBLAS set each thread and stream up on first use, which a capture forbids
            self._pool.launch(self._graph, self._enqueue)
        self._pool.stream.synchronize()
        return self._logits


class CudaGraphBackend(Backend):
    """The back end for NVIDIA GPUs. A plain graph of torch's kernels serves until `faster_forward` is built."""

    name = "cuda-graph"
    batch_size = GPU_BATCH
    faster_form = "The compiled graph"

    def __init__(self, model: ModelFile, device: str, precision: str) -> None:
        super().__init__(model, device, precision)
        self.gpu = torch.cuda.get_device_name(device), torch.cuda.get_device_capability(device)
        self._pool = GraphPool(torch.cuda.Stream(device))
        with outside_captures():
            self._network = channels_last(model, precision, device)
            torch.cuda.synchronize(device)

    def can_build(self) -> bool:
        has_triton = self.gpu[1] >= _TRITON_CAPABILITY and importlib.util.find_spec("triton") is not None
        return has_triton and compiled.is_available()

    def faster_forward(self, shape: Shape) -> Forward:
        """The compiled network for a shape, which a child process builds unless it is cached."""
        key = (model_key(self.model), self.precision, shape, self.gpu, self.device)
        arguments = (self.model, self.precision, self.device, shape)
        path = built_aside(key, ".inductor", f"{compiled.__name__}:compile_network", *arguments)
        with outside_captures(), torch.cuda.device(self.device):
            return compiled.load_compiled(path)

    def _faster_runner(self, shape: Shape, pinned: Tensor) -> Runner:
        return GraphRunner(self.faster_forward(shape), pinned, self.device, self._pool)

    def runner(self, shape: Shape) -> Runner:
        with outside_captures():
            pinned = torch.zeros((*shape, 3), dtype=torch.uint8, pin_memory=True)
        plain = GraphRunner(self._network, pinned, self.device, self._pool)
        if not self.can_build():
            return plain
        return UpgradingRunner(plain, functools.partial(self._faster_runner, shape, pinned), self.faster_form, self)
