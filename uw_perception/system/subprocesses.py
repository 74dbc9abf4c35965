"""Call functions that need torch in another process.

Its gigabyte then never enters a CPU node, and a build that takes minutes can be killed. multiprocessing does not serve
here: its children import the user's main script again.
"""

from __future__ import annotations

import contextlib
import functools
import importlib
import logging
import os
import pickle
import queue
import subprocess
import sys
import threading
import traceback
import weakref
from collections.abc import Iterator
from typing import Any, BinaryIO

import psutil

from uw_perception.core.errors import BackendError, UwPerceptionError
from uw_perception.system.host import OFFLINE
from uw_perception.system.tasks import on_cancel

log = logging.getLogger(__name__)

_scope = threading.local()


def python_environment() -> dict[str, str]:
    """An environment in which `sys.executable` imports what this process imports."""
    return os.environ | {"PYTHONPATH": os.pathsep.join(os.path.abspath(folder) for folder in sys.path)}


def _kill_family(process: psutil.Process) -> None:
    """Kill a process and the compilers that it has started."""
    with contextlib.suppress(psutil.NoSuchProcess):
        for member in [*process.children(recursive=True), process]:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()


def _end(child: psutil.Popen, owner: int) -> None:
    if owner == os.getpid():  # a forked child has a copy, but the helper is its parent's
        _kill_family(child)
        with contextlib.suppress(BrokenPipeError), child:
            pass


class HelperProcess:
    """A Python process that calls functions for this one. It ends on `close`, when dropped, or when this one does."""

    def __init__(self) -> None:
        self._child = psutil.Popen(
            [sys.executable, "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=python_environment() | OFFLINE | {"YOLO_VERBOSE": "false"},
            start_new_session=True,  # Ctrl-C is for the parent, which ends this one
        )
        self.close = weakref.finalize(self, _end, self._child, os.getpid())

    def call(self, target: str, *arguments: object) -> Any:
        """Call `module:function` there, and return its result or raise its error here."""
        try:
            with on_cancel(functools.partial(_kill_family, self._child)):
                pickle.dump((target, arguments), self._child.stdin)
                self._child.stdin.flush()
                result, error = pickle.load(self._child.stdout)
        except (BrokenPipeError, EOFError, ValueError, pickle.UnpicklingError):
            with contextlib.suppress(psutil.TimeoutExpired):
                self._child.wait(5)  # for its own status
            self.close()
            raise BackendError(f"A helper process ended with status {self._child.wait():d}. Is memory short?") from None
        except BaseException:
            self.close()  # before the caller clears away the folder that it writes to
            raise
        if error is not None:
            raise error
        return result


@contextlib.contextmanager
def torch_process() -> Iterator[None]:
    """Let the calls in this block share one process, as importing torch takes most of their time."""
    if hasattr(_scope, "helper"):
        yield
        return
    _scope.helper = None
    try:
        yield
    finally:
        if _scope.helper is not None:
            _scope.helper.close()
        del _scope.helper


def call_with_torch(target: str, *arguments: object) -> Any:
    """`HelperProcess.call`, in the process of the surrounding `torch_process` block or in a new one."""
    with torch_process():
        if _scope.helper is None or not _scope.helper.close.alive:
            log.info("Preparing the model for this computer. The result is cached.")
            _scope.helper = HelperProcess()
        return _scope.helper.call(target, *arguments)


def _listen(parent: BinaryIO, requests: queue.SimpleQueue[Any]) -> None:
    """Pass requests on until the parent has gone. One that was killed must not leave a build running."""
    try:
        with contextlib.suppress(EOFError):
            while True:
                requests.put(pickle.load(parent))
    except Exception:
        traceback.print_exc()
    _kill_family(psutil.Process())


def _serve() -> None:
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # libraries print on import
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(os.fdopen(os.dup(0), "rb"), requests), daemon=True).start()
    while True:
        target, arguments = requests.get()
        module, function = target.split(":")
        reply: tuple[object, Exception | None]
        try:
            reply = getattr(importlib.import_module(module), function)(*arguments), None
        except UwPerceptionError as error:
            reply = None, error
        except Exception as error:
            cause = traceback.format_exception_only(error)[-1].strip()
            reply = None, BackendError(f"a helper process failed: {cause}")
        pickle.dump(reply, replies)
        replies.flush()


if __name__ == "__main__":
    _serve()
