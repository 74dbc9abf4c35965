"""Work on another thread, which can be cancelled and which the process waits for when it ends."""

from __future__ import annotations

import atexit
import concurrent.futures
import contextlib
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

Result = TypeVar("Result")

EXIT_SECONDS = 20.0  # a hung device must not keep the process alive

_current = threading.local()
_tasks: weakref.WeakSet[Task[Any]] = weakref.WeakSet()


class Task(Generic[Result]):
    """Calls `work` on a thread of its own. Whatever takes long in it must be in an `on_cancel` block."""

    def __init__(self, work: Callable[[], Result], name: str) -> None:
        self.cancelled, self._pid = False, os.getpid()
        self._interrupt: Callable[[], object] = lambda: None
        self._future: concurrent.futures.Future[Result] = concurrent.futures.Future()
        self._thread = threading.Thread(target=self._run, args=(work,), name=name, daemon=True)
        _tasks.add(self)
        self._thread.start()

    def _run(self, work: Callable[[], Result]) -> None:
        _current.task = self
        try:
            self._future.set_result(work())
        except BaseException as error:
            self._future.set_exception(error)

    def cancel(self) -> None:
        """Make the work end soon. This takes no lock, so a finalizer may call it."""
        self.cancelled = True
        if self._pid == os.getpid():  # a forked child has a copy, but the work is its parent's
            self._interrupt()

    def wait(self, seconds: float | None = None) -> bool:
        """Return whether the work has ended within that time."""
        self._thread.join(seconds)
        return not self._thread.is_alive()

    def result(self) -> Result:
        """Wait for the work, and return its result or raise its error."""
        return self._future.result()


@contextlib.contextmanager
def on_cancel(interrupt: Callable[[], object]) -> Iterator[None]:
    """If this thread's task is cancelled before the block ends, call `interrupt` and raise `CancelledError`."""
    task: Task[Any] | None = getattr(_current, "task", None)
    if task is None:
        yield
        return
    outer, task._interrupt = task._interrupt, interrupt
    try:
        if not task.cancelled:
            yield
    finally:
        task._interrupt = outer
        if task.cancelled:
            interrupt()
            raise concurrent.futures.CancelledError


@atexit.register
def _end_tasks() -> None:
    """Cancel every task, and wait for it.

    Python ends a daemon thread in the middle of native code, which aborts the process.
    """
    tasks = list(_tasks)
    for task in tasks:
        task.cancel()
    for task in tasks:
        with contextlib.suppress(RuntimeError):  # Ctrl-C came before its thread had started
            task.wait(EXIT_SECONDS)
