"""Serve frames from a plain runner while a child process builds a faster one."""

from __future__ import annotations

import functools
import logging
import threading
import weakref
from collections.abc import Callable
from pathlib import Path

from uw_perception.core.frames import Image
from uw_perception.inference.backends import parity
from uw_perception.inference.backends.base import Backend, Logits, Runner, Shape
from uw_perception.inference.backends.parity import require_agreement
from uw_perception.system import cache
from uw_perception.system.subprocesses import call_with_torch, torch_process
from uw_perception.system.tasks import Task

log = logging.getLogger(__name__)

RUNS_BEFORE_BUILDING = 10  # a few still pictures are done long before a build would be
BUILD_NICENESS = 10  # the vehicle's other processes come first

_one_build = threading.Lock()  # a Jetson has the memory for one


def built_aside(key: cache.Key, suffix: str, target: str, *arguments: object) -> Path:
    """The cached file for `key`, which `target(*arguments, path)` writes in a child process if need be."""
    if entry := cache.lookup(key, suffix):
        return entry

    def build(path: Path) -> None:
        with torch_process():
            call_with_torch("os:nice", BUILD_NICENESS)
            call_with_torch(target, *arguments, path)

    with _one_build:
        return cache.cached(key, suffix, build)


def _load(build: Callable[[], Runner], backend: Backend, shape: Shape) -> tuple[Runner, Image]:
    return build(), parity.test_canvas(backend.model, shape)


class UpgradingRunner(Runner):
    """A runner that changes to a faster one once that has been built.

    `build` returns a runner that shares `plain`'s canvas. It takes over only if it gives the same results.

    Dropping this runner ends its build.
    """

    def __init__(self, plain: Runner, build: Callable[[], Runner], what: str, backend: Backend) -> None:
        self.canvas = plain.canvas
        self.serving = plain
        self._what, self._backend = what, backend
        self._runs = 0
        self._unstarted = [functools.partial(_load, build, backend, self.shape)]
        self._starting = threading.Lock()
        self._task: Task[tuple[Runner, Image]] | None = None

    def _start(self) -> None:
        with self._starting:
            if self._unstarted:
                task = self._task = Task(self._unstarted.pop(), "uw-build")
                self._cancel = weakref.finalize(self, task.cancel)

    def _adopt(self, task: Task[tuple[Runner, Image]]) -> None:
        self._task = None
        self._cancel.detach()
        frame = self.canvas.copy()
        try:
            faster, self.canvas[:] = task.result()
            boxes, classes = self.serving.run()
            require_agreement((boxes.copy(), classes.copy()), faster.run(), self._backend.precision)
        except Exception as error:  # a compiler can raise anything, and the plain runner still works
            self._backend.problems.append(f"{self._what} is not used: {error}"[:500])
            log.warning("%s", self._backend.problems[-1])
        else:
            self.serving = faster
            log.info("%s is now used for %d×%d.", self._what, self.shape[2], self.shape[1])
        self.canvas[:] = frame

    def run(self) -> Logits:
        self._runs += 1
        if self._runs == RUNS_BEFORE_BUILDING:
            self._start()
        if self._task is not None and self._task.wait(0):
            self._adopt(self._task)
        return self.serving.run()

    def wait_for_build(self) -> None:
        self._start()
        if task := self._task:
            task.wait()
