"""The model file: one `.safetensors` whose metadata describes the network. Reading it needs no torch."""

from __future__ import annotations

import functools
import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors

from uw_perception.core.errors import ModelError
from uw_perception.networks.architecture import Architecture
from uw_perception.system.cache import cached, keep
from uw_perception.system.files import share_dir
from uw_perception.system.subprocesses import call_with_torch

FORMAT_VERSION = 1
METADATA_KEY = "uw_perception"
CHECKPOINT_KEY = "uw_perception_checkpoint"
MAX_FILE_BYTES = 2**30
MAX_CLASSES = 10_000


@dataclass(frozen=True)
class ModelFile:
    """A model's description. `origin` and `sha256` are the user's file, which for a `.pt` is not the one at `path`."""

    name: str
    path: Path
    sha256: str
    architecture: Architecture
    class_names: tuple[str, ...]
    image_size: int
    strides: tuple[int, ...]
    provenance: dict[str, Any]
    int8_ranges: dict[str, tuple[float, float]]
    content_sha256: str
    origin: Path

    def content(self) -> bytes:
        """The bytes at `path`, provided that they are still the ones described here."""
        content = _read(self.path)
        if hashlib.sha256(content).hexdigest() != self.content_sha256:
            raise ModelError("the file has changed since it was opened. Load it again.")
        return content


def shipped_models() -> dict[str, Path]:
    """The files of the models that come with the package, by name."""
    return {path.stem: path for path in sorted((share_dir() / "models").glob("*.safetensors"))}


def _read(path: Path) -> bytes:
    if path.is_dir():
        raise ModelError(f"it is a folder. The model of a training run is {path / 'best.safetensors'}.")
    if path.suffix.lower() in (".onnx", ".engine"):
        raise ModelError("exports are for other programs. Give the .safetensors or .pt file that it was made from.")
    if not path.is_file():
        raise ModelError(
            f"there is no such file. Give a .safetensors or .pt file, or one of {', '.join(shipped_models())}."
        )
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ModelError("it is larger than 1 GiB, which no supported model is.")
    return path.read_bytes()


def _describe(path: Path, origin: Path, sha256: str, content_sha256: str) -> ModelFile:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
    except safetensors.SafetensorError as error:
        raise ModelError(f"it is truncated or not a model ({error}). Give a whole .safetensors or .pt file.") from error
    if CHECKPOINT_KEY in metadata:
        raise ModelError(f"it is for `train --resume`. The run's model is {path.with_name('best.safetensors')}.")
    if METADATA_KEY not in metadata:
        raise ModelError("it holds tensors but no architecture or class names, so uw_perception did not write it.")
    try:
        description = json.loads(metadata[METADATA_KEY])
        if description["format_version"] > FORMAT_VERSION:
            raise ModelError(f"its format version is {description['format_version']}. Upgrade uw_perception.")
        model = ModelFile(
            name=origin.stem,
            origin=origin,
            path=path,
            sha256=sha256,
            architecture=dict(description["architecture"]),
            class_names=tuple(map(str, description["class_names"])),
            image_size=int(description["image_size"]),
            strides=tuple(map(int, description["strides"])),
            provenance=dict(description["provenance"]),
            int8_ranges={name: (float(low), float(high)) for name, (low, high) in description["int8_ranges"].items()},
            content_sha256=content_sha256,
        )
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise ModelError(f"its metadata is damaged ({error!r}).") from error
    if not 0 < len(model.class_names) <= MAX_CLASSES:
        raise ModelError(f"it has {len(model.class_names)} classes; the limit is 1 to {MAX_CLASSES}.")
    return model


def is_ultralytics_file(path: str | os.PathLike[str]) -> bool:
    """Whether this is an Ultralytics checkpoint, which takes seconds to open the first time."""
    return Path(path).suffix.lower() in (".pt", ".pth") and os.path.isfile(os.path.expanduser(path))


def open_model(name_or_path: str | os.PathLike[str]) -> ModelFile:
    """Describe a shipped model, a model file, or an Ultralytics `.pt`, which is converted into the cache."""
    path = shipped_models().get(str(name_or_path)) or Path(os.path.expanduser(name_or_path))
    try:
        content = _read(path)
        sha256 = hashlib.sha256(content).hexdigest()
        if content.startswith(b"version https://git-lfs"):
            raise ModelError("it is a Git LFS pointer, not the weights. Run `git lfs pull`.")
        if not is_ultralytics_file(path):
            return _describe(path.absolute(), path.absolute(), sha256, sha256)
        convert = functools.partial(call_with_torch, "uw_perception.networks.ultralytics_file:convert", path)
        converted = keep(cached((sha256, FORMAT_VERSION), ".safetensors", convert))
        return _describe(converted, path.absolute(), sha256, hashlib.sha256(converted.read_bytes()).hexdigest())
    except (ModelError, OSError) as error:
        raise ModelError(f"Cannot use the model {name_or_path}: {error}") from error
