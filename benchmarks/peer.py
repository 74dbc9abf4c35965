"""Give Ultralytics the same weights, and keep it offline."""

from __future__ import annotations

import os
import shutil
import sys
from pathlib import Path


def keep_offline(folder: Path) -> None:
    """Call before Ultralytics is imported; child processes inherit the settings."""
    import matplotlib

    settings = folder / "settings" / "Ultralytics"
    settings.mkdir(parents=True, exist_ok=True)
    font = Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf")
    shutil.copy(font, settings / "Arial.ttf")  # or it downloads one
    os.environ |= {
        "YOLO_VERBOSE": "false",
        "YOLO_CONFIG_DIR": str(settings.parent),
    }
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]


def environment() -> dict[str, str]:
    """For a command that prints its results, and can unpickle our blocks."""
    from uw_perception.system.subprocesses import python_environment

    return python_environment() | {"YOLO_VERBOSE": "true"}


def write_checkpoint(name: str, path: Path) -> None:
    import torch

    from uw_perception.networks.model_file import open_model
    from uw_perception.networks.network import load_network

    torch.save({"model": load_network(open_model(name)), "train_args": {"task": "detect", "imgsz": 640}}, path)


def checkpoint(name: str, folder: Path) -> Path:
    """A `.pt` of one of our models. It is written elsewhere, so that this process's thread settings stay untouched."""
    from uw_perception.system.subprocesses import call_with_torch

    path = folder / f"{name}.pt"
    call_with_torch(f"{__name__}:write_checkpoint", name, path)
    return path
