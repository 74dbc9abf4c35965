"""CUDA graphs for inference and training, and the rules that keep a capture from failing.

While one thread captures, no other may wait for the whole device, and no graph may be freed.
"""

from __future__ import annotations

import collections
import contextlib
import gc
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

import torch

MAX_POOL_BYTES = 2**30

_capturing = threading.Lock()
_device_users: set[object] = set()
_dropped: collections.deque[torch.cuda.CUDAGraph] = collections.deque()


@contextlib.contextmanager
def outside_captures() -> Iterator[None]:
    """Keep captures out of a block that loads or frees things on the device. Such blocks may overlap."""
    user = object()
    with _capturing:
        _device_users.add(user)
    try:
        yield
    finally:
        _device_users.remove(user)


def _free_dropped() -> None:
    if _capturing.acquire(blocking=False):  # otherwise the capture frees them when it ends
        try:
            _dropped.clear()
        finally:
            _capturing.release()


def release_cached_memory() -> None:
    """Give the driver back the memory that torch keeps for later."""
    if torch.cuda.is_initialized():
        with outside_captures():
            torch.cuda.empty_cache()


@contextlib.contextmanager
def _no_collection() -> Iterator[None]:
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


class Graph:
    """One captured sequence of kernels. It is empty at first, and again if its pool outgrows its bound."""

    def __init__(self) -> None:
        self.captured: torch.cuda.CUDAGraph | None = None

    def clear(self) -> None:
        """Free the captured graph, now or as soon as no capture is under way."""
        if self.captured is not None:
            _dropped.append(self.captured)
            self.captured = None
            _free_dropped()

    __del__ = clear


class GraphPool:
    """The stream and the memory that graphs share, which run one at a time and keep no results in that memory.

    A pool gives nothing back while any of its graphs lives. Once it holds `MAX_POOL_BYTES`, and twice what its largest
    graph took, it clears them all, and those that are still used are captured again.
    """

    def __init__(self, stream: torch.cuda.Stream) -> None:
        self.stream = stream
        self._graphs: weakref.WeakSet[Graph] = weakref.WeakSet()
        self._handle: Any = None
        self._bytes = self._largest_bytes = 0

    def launch(self, graph: Graph, work: Callable[[], None]) -> None:
        """Do `work` once: by its graph, or eagerly while another thread rules a capture out. Call it on `stream`."""
        if graph.captured is None and _capturing.acquire(blocking=False):
            try:
                if not _device_users:
                    self._capture(graph, work)
            finally:
                _capturing.release()
            _free_dropped()
        if graph.captured is None:
            work()
        else:
            graph.captured.replay()

    def _capture(self, graph: Graph, work: Callable[[], None]) -> None:
        others = [other for other in self._graphs if other.captured is not None]
        if not others or self._bytes > max(MAX_POOL_BYTES, 2 * self._largest_bytes):
            for other in others:
                other.clear()
            _dropped.clear()
            self._handle, self._bytes = torch.cuda.graph_pool_handle(), 0  # torch refuses a pool that was emptied
        captured = torch.cuda.CUDAGraph()
        with _no_collection(), torch.cuda.graph(captured, self._handle, self.stream, capture_error_mode="thread_local"):
            before = torch.cuda.memory_reserved()
            work()
        growth = torch.cuda.memory_reserved() - before
        self._bytes, self._largest_bytes = self._bytes + growth, max(self._largest_bytes, growth)
        graph.captured = captured
        self._graphs.add(graph)
