"""CUDA graphs on a CPU, so that the product's GPU code runs where there is no GPU. Streams are not emulated.

A capture records torch's operators and changes nothing, and a replay runs only what was recorded. What would fail a
real capture raises here. `python -m emulated_gpu ARGS` is `uw-perception ARGS` with this.
"""

import contextlib
import itertools
import threading
import weakref
from pathlib import Path

import torch
import torch._inductor
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from uw_perception.inference.backends import selection
from uw_perception.training.losses import assigner

aten = torch.ops.aten
LIBRARIES = Path(__file__).with_name("libraries")

live_graphs = weakref.WeakSet()
replays = itertools.count()
_captures = {}  # by thread
_used_pools = weakref.WeakSet()


class Pool:
    reserved = 0


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if torch.is_tensor(leaf)]


def _spoil_captures(cause):
    for graph in list(_captures.values()):
        graph.fault = cause


def _needs_the_host(operator, args):
    if operator is aten.index.Tensor:
        return any(index is not None and index.dtype == torch.bool for index in args[1])
    waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operator.tags)
    return bool(waits) or operator is aten.lift_fresh.default


def _kernel(function, args, kwargs, results):
    """What repeats a call, and puts its results where they went the first time."""
    args, kwargs, results = tree_map_only(torch.Tensor, torch.Tensor.detach, (args, kwargs, results))

    def repeat():
        for fixed, fresh in zip(_tensors(results), _tensors(function(*args, **kwargs)), strict=False):
            if fixed.data_ptr() != fresh.data_ptr():
                fixed.data.copy_(fresh)

    return repeat


class _Recorder(TorchDispatchMode):
    def __init__(self, graph):
        super().__init__()
        self.graph, self.overwritten = graph, []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if operator.namespace == "c10d" or _needs_the_host(operator, args):
            raise RuntimeError(f"{operator} is not permitted in a capture")
        values = dict(zip((formal.name for formal in operator._schema.arguments), args, strict=False)) | kwargs
        for formal in operator._schema.arguments:
            if (formal.alias_info and formal.alias_info.is_write) or formal.name.startswith("running_"):
                self.overwritten += [(tensor, tensor.clone()) for tensor in _tensors(values.get(formal.name))]
        results = operator(*args, **kwargs)
        if operator.namespace == "aten" and not operator.is_view and torch.Tag.inplace_view not in operator.tags:
            self.graph.kernels.append(_kernel(operator, args, kwargs, results))
            self.graph.pool.reserved += sum(tensor.nbytes for tensor in _tensors(results))
        return results


class CudaGraph:
    def __init__(self):
        self.kernels, self.fault, self.pool = [], None, None

    @torch.no_grad()
    def replay(self):
        next(replays)
        for kernel in self.kernels:
            kernel()

    def __del__(self):
        _spoil_captures("a graph was freed")


@contextlib.contextmanager
def _capture(graph, pool, stream, capture_error_mode):
    if _captures or (pool in _used_pools and not any(other.pool is pool for other in live_graphs)):
        raise RuntimeError("another capture is under way, or the pool has been freed")
    graph.pool = pool
    _used_pools.add(pool)
    live_graphs.add(graph)
    _captures[threading.get_ident()] = graph
    try:
        with _Recorder(graph) as recorder:
            yield
    finally:
        del _captures[threading.get_ident()]
    for tensor, before in reversed(recorder.overwritten):
        tensor.data.copy_(before)
    if graph.fault:
        raise RuntimeError(f"the capture failed, as {graph.fault} during it")


def launch(function, *args):
    """Call code other than torch's operators as a kernel on the current stream."""
    with _disable_current_modes():
        results = function(*args)
        if graph := _captures.get(threading.get_ident()):
            graph.kernels.append(_kernel(function, args, {}, results))
    return results


def reserved_bytes():
    return sum(pool.reserved for pool in {graph.pool for graph in live_graphs})


class _Stream:
    cuda_stream = 0

    def __init__(self, device=None):
        pass

    def synchronize(self):
        pass


class _WithoutPinning:
    def __getattr__(self, name):
        if name in ("empty", "zeros"):
            return lambda *args, pin_memory, **kwargs: getattr(torch, name)(*args, **kwargs)
        return getattr(torch, name)


def install(patch):
    """Offer the GPU back ends, and graphed training, on the device `cpu`. `patch` is a `pytest.MonkeyPatch`."""
    replacements = {
        "CUDAGraph": CudaGraph,
        "graph": _capture,
        "graph_pool_handle": Pool,
        "memory_reserved": reserved_bytes,
        "Stream": _Stream,
        "current_stream": _Stream,
        "stream": contextlib.nullcontext,
        "device": contextlib.nullcontext,
        "synchronize": lambda device=None: _spoil_captures("the device was waited for"),
        "empty_cache": lambda: _spoil_captures("the cache was emptied"),
        "get_device_name": lambda device: "emulated",
        "get_device_capability": lambda device: (8, 7),
    }
    for name, replacement in replacements.items():
        patch.setattr(torch.cuda, name, replacement)
    patch.syspath_prepend(LIBRARIES)
    patch.setattr("uw_perception.inference.backends.cuda_graph.torch", _WithoutPinning())
    patch.setattr("uw_perception.training.step.uses_graphs", lambda device: True)
    overlaps = assigner._overlaps
    patch.setattr(assigner, "_overlaps", lambda *args, fixed_shapes: overlaps(*args, fixed_shapes=True))
    for backend in ("tensorrt", "cuda-graph"):
        patch.setitem(selection._BACKENDS[backend].precisions, "cpu", ("fp16", "fp32"))
    if artifact := getattr(torch._inductor, "CompiledArtifact", None):
        load = artifact.load

        def load_as_kernel(path):
            compiled = load(path=path)
            return lambda *tensors: launch(compiled, *tensors)

        patch.setattr(artifact, "load", load_as_kernel)
