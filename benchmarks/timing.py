"""Time whole commands."""

from __future__ import annotations

import subprocess
import sys
import time
from pathlib import Path

from benchmarks import peer

PROGRAM: list[object] = [sys.executable, "-m", "uw_perception"]


def timed(command: list[object], folder: Path) -> tuple[float, str]:
    """The seconds that it takes in `folder`, and what it prints."""
    started = time.perf_counter()
    done = subprocess.run(list(map(str, command)), cwd=folder, env=peer.environment(), capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return time.perf_counter() - started, done.stdout
