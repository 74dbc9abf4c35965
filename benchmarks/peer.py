"""Give Ultralytics the same weights, and keep it offline."""

from __future__ import annotations

import os
import shutil
import sys
from pathlib import Path

import yaml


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


def openvino_export(name: str, canvas_hw: tuple[int, int], folder: Path) -> Path:
    """What Ultralytics' export writes, by way of ONNX: its own needs `torch.jit.trace`, which torch no longer has."""
    import openvino

    from uw_perception.networks.deploy import export_standalone
    from uw_perception.networks.model_file import open_model

    model, onnx, export = open_model(name), folder / f"{name}.onnx", folder / f"{name}_openvino_model"
    export_standalone(model, onnx, canvas_hw)
    openvino.save_model(openvino.Core().read_model(onnx), export / "model.xml", compress_to_fp16=False)
    names = dict(enumerate(model.class_names))
    metadata = {"task": "detect", "stride": 32, "batch": 1, "imgsz": list(canvas_hw), "names": names}
    (export / "metadata.yaml").write_text(yaml.safe_dump(metadata))
    return export
