"""Call functions that need torch in another process, so that its gigabyte never enters a CPU node.

multiprocessing does not serve here: its children import the user's main script again.
"""

from __future__ import annotations

import contextlib
import importlib
import logging
import os
import pickle
import subprocess
import sys
import threading
import traceback
from collections.abc import Iterator

from uw_perception.errors import BackendError, UwPerceptionError

log = logging.getLogger(__name__)

_scope = threading.local()


def python_environment() -> dict[str, str]:
    """An environment in which `sys.executable` imports what this process imports."""
    return os.environ | {"PYTHONPATH": os.pathsep.join(os.path.abspath(folder) for folder in sys.path)}


@contextlib.contextmanager
def torch_process() -> Iterator[None]:
    """Let the calls in this block share one process, as importing torch takes most of their time."""
    if hasattr(_scope, "child"):
        yield
        return
    _scope.child = None
    try:
        yield
    finally:
        child = _scope.child
        del _scope.child
        if child is not None:
            with child:
                child.kill()


def _call(target: str, arguments: tuple[object, ...]) -> None:
    module, function = target.split(":")
    getattr(importlib.import_module(module), function)(*arguments)


def call_with_torch(target: str, *arguments: object) -> None:
    """Call `module:function` for its effect, and raise its errors here."""
    with torch_process():
        if _scope.child is None:
            log.info("Preparing the model for this computer. The result is cached.")
            _scope.child = subprocess.Popen(
                [sys.executable, "-m", __name__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env=python_environment() | {"YOLO_VERBOSE": "false"},
                start_new_session=True,  # Ctrl-C is for the parent, which ends this one
            )
        try:
            pickle.dump((target, arguments), _scope.child.stdin)
            _scope.child.stdin.flush()
            error = pickle.load(_scope.child.stdout)
        except (BrokenPipeError, EOFError):
            error = BackendError(f"Preparing the model ended with status {_scope.child.wait()}. Is memory short?")
            _scope.child = None
    if error is not None:
        raise error


def _serve() -> None:
    replies = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)  # libraries print on import
    with contextlib.suppress(EOFError, BrokenPipeError):
        while True:
            request = pickle.load(sys.stdin.buffer)
            reply: Exception | None = None
            try:
                _call(*request)
            except UwPerceptionError as error:
                reply = error
            except Exception as error:
                reply = BackendError(
                    f"preparing the model failed: {traceback.format_exception_only(error)[-1].strip()}"
                )
            pickle.dump(reply, replies)


if __name__ == "__main__":
    _serve()
