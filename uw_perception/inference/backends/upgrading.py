"""Serve frames from a plain runner while a faster one is built on another thread."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable

from uw_perception.errors import BackendError
from uw_perception.inference.agreement import require_agreement
from uw_perception.inference.backends.base import Backend, Logits, Runner

log = logging.getLogger(__name__)

RUNS_BEFORE_BUILDING = 10  # a few still pictures are done long before a build would be

# Held while building. CUDA forbids much on every thread while one of them captures a graph, so captures need it too.
EXCLUSIVE = threading.RLock()


class UpgradingRunner(Runner):
    """`build` returns a runner that shares `plain`'s canvas. It takes over only if it gives the same results."""

    def __init__(self, plain: Runner, build: Callable[[], Runner], what: str, backend: Backend) -> None:
        self.canvas = plain.canvas
        self._serving, self._what, self._problems = plain, what, backend.problems
        self._runs = 0
        self._built: Runner | None = None
        self._builder = threading.Thread(target=self._build, args=(build,), name="uw-build", daemon=True)

    def _give_up(self, error: Exception) -> None:
        self._problems.append(f"{self._what} is not used: {error}"[:500])
        log.warning("%s", self._problems[-1])

    def _build(self, build: Callable[[], Runner]) -> None:
        try:
            with EXCLUSIVE:
                self._built = build()
        except Exception as error:  # a compiler can raise anything, and the plain runner serves on
            self._give_up(error)

    def _adopt(self, *, wait: bool) -> None:
        if self._built is None or not EXCLUSIVE.acquire(blocking=wait):
            return
        faster, self._built = self._built, None
        try:
            boxes, classes = self._serving.run()
            require_agreement((boxes.copy(), classes.copy()), faster.run())
            self._serving = faster
            log.info("%s now serves %d×%d.", self._what, self.canvas.shape[2], self.canvas.shape[1])
        except (BackendError, RuntimeError) as error:
            self._give_up(error)
        finally:
            EXCLUSIVE.release()

    def run(self) -> Logits:
        self._runs += 1
        if self._runs >= RUNS_BEFORE_BUILDING and self._builder.ident is None:
            self._builder.start()
        self._adopt(wait=False)
        return self._serving.run()

    def finish_preparing(self) -> None:
        if self._builder.ident is None:
            self._builder.start()
        self._builder.join()
        self._adopt(wait=True)
