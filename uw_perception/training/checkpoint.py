"""All that a run needs to continue, in one `.safetensors` file that is replaced atomically."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
from torch import Tensor

from uw_perception.core.errors import ConfigError
from uw_perception.networks.architecture import Architecture
from uw_perception.networks.model_file import CHECKPOINT_KEY
from uw_perception.system.files import atomic_path
from uw_perception.training.data.options import ALL, DataOptions, TrainingSet
from uw_perception.training.recipe import Recipe, make_recipe

FORMAT_VERSION = 2  # has several sets, and keeps classes
FILE_NAME = "checkpoint.safetensors"


@dataclass
class Progress:
    """How far a run has come.

    `sums` are the losses of the epoch in hand; `history` has a row for each finished one.
    """

    step: int = 0
    updates: int = 0
    seconds: float = 0.0
    validation_seconds: float = 0.0
    sums: list[float] = field(default_factory=lambda: [0.0, 0.0, 0.0])
    history: list[dict[str, float]] = field(default_factory=list)
    ended: str = ""


@dataclass
class RunState:
    """All of a checkpoint but its tensors."""

    recipe: Recipe
    data: DataOptions
    architecture: Architecture
    fingerprint: int = 0
    processes: int = 1
    kept_classes: list[str] = field(default_factory=list)
    progress: Progress = field(default_factory=Progress)


def save_checkpoint(folder: Path, state: RunState, tensors: dict[str, Tensor]) -> None:
    """Replace the run's checkpoint."""
    metadata = {CHECKPOINT_KEY: json.dumps({"format_version": FORMAT_VERSION, **asdict(state)})}
    with atomic_path(folder / FILE_NAME) as scratch:
        scratch.write_bytes(
            safetensors.torch.save({name: tensor.cpu().contiguous() for name, tensor in tensors.items()}, metadata)
        )


def load_checkpoint(folder: Path) -> tuple[RunState, dict[str, Tensor]]:
    """Read a run's checkpoint, or raise `ConfigError` with the remedy."""
    path = folder / FILE_NAME
    if not path.is_file():
        raise ConfigError(f"{folder} has no {FILE_NAME}, so there is nothing to resume.")
    try:
        with safetensors.safe_open(path, "pt") as file:
            saved: dict[str, Any] = json.loads((file.metadata() or {})[CHECKPOINT_KEY])
        if (version := saved.pop("format_version")) > FORMAT_VERSION:
            raise ConfigError(f"{path} has the format version {version}. Upgrade uw_perception.")
        if version == 1:
            shared = {key: saved["data"].pop(key) for key in ("class_map", "classes")}
            saved["data"] = {"sets": [saved["data"] | {"absent": [ALL]}], "unboxed_too": True, **shared}
            saved["recipe"]["keep_classes"] = False
        sets = [TrainingSet(**one) for one in saved["data"].pop("sets")]
        saved |= {
            "recipe": make_recipe(saved["recipe"]),
            "data": DataOptions(sets, **saved["data"]),
            "progress": Progress(**saved["progress"]),
        }
        return RunState(**saved), safetensors.torch.load(path.read_bytes())
    except (KeyError, TypeError, ValueError, safetensors.SafetensorError) as error:
        raise ConfigError(
            f"{path} is damaged ({error}). Start a new run with --model {folder / 'best.safetensors'}."
        ) from error
