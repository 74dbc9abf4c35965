"""Import libraries with their telemetry off, and leave the host program's environment as it was."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
from collections.abc import Iterator

# The libraries read these on import. Without them, they send analytics or run pip.
OFFLINE = {"YOLO_OFFLINE": "1", "YOLO_AUTOINSTALL": "false", "ORT_DISABLE_TELEMETRY": "1"}
_TELEMETRY_MODULE = "openvino_telemetry"  # OpenVINO uses a stub where it cannot be imported

_importing = threading.RLock()


@contextlib.contextmanager
def offline_imports() -> Iterator[None]:
    """A block in which to import Ultralytics, OpenVINO or ONNX Runtime. What they set in the environment is undone."""
    with _importing:
        before, modules = (
            dict(os.environ),
            {name: sys.modules[name] for name in [_TELEMETRY_MODULE] if name in sys.modules},
        )
        os.environ.update(OFFLINE)
        sys.modules[_TELEMETRY_MODULE] = None  # type: ignore[assignment]
        try:
            yield
        finally:
            del sys.modules[_TELEMETRY_MODULE]
            sys.modules.update(modules)
            for name in os.environ.keys() - before.keys():
                del os.environ[name]
            os.environ.update({name: value for name, value in before.items() if os.environ.get(name) != value})
