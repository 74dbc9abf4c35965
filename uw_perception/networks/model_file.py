"""The model file: one `.safetensors` whose metadata describes the network. Reading it needs no torch."""

from __future__ import annotations

import functools
import hashlib
import json
import os
import reprlib
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors

from uw_perception.core.errors import ModelError
from uw_perception.networks.architecture import Architecture, checked_stored
from uw_perception.system.cache import cached, keep
from uw_perception.system.files import share_dir
from uw_perception.system.subprocesses import call_with_torch

FORMAT_VERSION = 3  # 2 adds module trees, and 3 members; a file is written in the oldest version that can hold it
METADATA_KEY = "uw_perception"
CHECKPOINT_KEY = "uw_perception_checkpoint"
MAX_FILE_BYTES = 2**30
MAX_WEIGHTS = MAX_FILE_BYTES // 4
MAX_CLASSES, MAX_NAME_LENGTH = 10_000, 1000
MAX_STRIDE, MAX_LEVELS = 256, 32
MAX_MEMBERS = 4
MAX_IMAGE_SIZE = 2**14


def padding_for(strides: tuple[int, ...]) -> int:
    """The number of which the input's sides must be multiples.

    It is at least 32, as in Ultralytics, since a backbone goes down that far even if the head reads only finer maps.
    """
    return max(32, *strides)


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

    @property
    def padding(self) -> int:
        return padding_for(self.strides)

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


def _is_count(value: object, limit: int) -> bool:
    return type(value) is int and 0 < value <= limit


def _is_list(values: object, limit: int, fits: Callable[[Any], bool]) -> bool:
    return isinstance(values, list) and 0 < len(values) <= limit and all(map(fits, values))


def _is_range(limits: object) -> bool:
    """Whether int8 can stand for these inputs, which must include zero."""
    match limits:
        case [int(low) | float(low), int(high) | float(high)]:
            return -1e30 < low <= 0 <= high < 1e30 and high - low > 1e-30
    return False


_FIELDS: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "format_version": ("a whole number", lambda version: _is_count(version, FORMAT_VERSION)),
    "architecture": ("a mapping", lambda architecture: isinstance(architecture, dict)),
    "class_names": (
        f"1 to {MAX_CLASSES} names of up to {MAX_NAME_LENGTH} bytes",
        lambda names: _is_list(
            names, MAX_CLASSES, lambda name: isinstance(name, str) and len(name.encode()) <= MAX_NAME_LENGTH
        ),
    ),
    "image_size": (f"a whole number from 1 to {MAX_IMAGE_SIZE}", lambda size: _is_count(size, MAX_IMAGE_SIZE)),
    "strides": (
        f"1 to {MAX_LEVELS} powers of two, of up to {MAX_STRIDE}",
        lambda strides: _is_list(
            strides, MAX_LEVELS, lambda stride: _is_count(stride, MAX_STRIDE) and stride.bit_count() == 1
        ),
    ),
    "provenance": ("a mapping", lambda provenance: isinstance(provenance, dict)),
    "int8_ranges": (
        "finite ranges that include zero",
        lambda ranges: isinstance(ranges, dict) and all(map(_is_range, ranges.values())),
    ),
}


def _check_architecture(architecture: Architecture) -> None:
    if "members" not in architecture:
        checked_stored(architecture)
        return
    are_names = _FIELDS["class_names"][1]

    def is_member(one: Any) -> bool:
        return are_names(one["class_names"]) and are_names(one["gives"]) and {*one["gives"]} <= {*one["class_names"]}

    if not _is_list(architecture["members"], MAX_MEMBERS, is_member):
        raise ModelError(f"it must have 1 to {MAX_MEMBERS} networks, which each give some of their own classes.")
    for member in architecture["members"]:
        checked_stored(member["architecture"])


def _description(text: str) -> dict[str, Any]:
    """The metadata of a model file, with every value checked."""
    try:
        description: dict[str, Any] = json.loads(text)
        if description["format_version"] > FORMAT_VERSION:
            raise ModelError(f"its format version is {description['format_version']}. Upgrade uw_perception.")
        for key, (wanted, fits) in _FIELDS.items():
            if not fits(description[key]):
                raise ModelError(
                    f"its {key} must be {wanted}, not {reprlib.repr(description[key])}. Copy or train it again."
                )
        _check_architecture(description["architecture"])
    except (KeyError, RecursionError, TypeError, ValueError) as error:
        raise ModelError(f"its metadata is damaged ({error!r:.200}). Copy it again.") from error
    return description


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
    description = _description(metadata[METADATA_KEY])
    return ModelFile(
        name=origin.stem,
        origin=origin,
        path=path,
        sha256=sha256,
        architecture=description["architecture"],
        class_names=tuple(description["class_names"]),
        image_size=description["image_size"],
        strides=tuple(description["strides"]),
        provenance=description["provenance"],
        int8_ranges={name: (float(low), float(high)) for name, (low, high) in description["int8_ranges"].items()},
        content_sha256=content_sha256,
    )


@functools.cache
def code_checksum() -> int:
    """A checksum of this package's code, so that the cache never serves what other code made of a model."""
    return zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py"))))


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
        converted = keep(cached((sha256, code_checksum()), ".safetensors", convert))
        return _describe(converted, path.absolute(), sha256, hashlib.sha256(converted.read_bytes()).hexdigest())
    except (ModelError, OSError) as error:
        raise ModelError(f"Cannot use the model {name_or_path}: {error}") from error
