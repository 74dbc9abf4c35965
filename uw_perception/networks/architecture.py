"""Architectures as data: YOLOv8 at a size, with some of its layers replaced.

    size: n
    blocks: {4: lark, 6: lark, 8: swin}

A model that comes from an Ultralytics checkpoint has a `module_tree` under the single key `modules` instead. In files
of format 1 it has Ultralytics' layer table, under the key `ultralytics`.
"""

from __future__ import annotations

import reprlib
import unicodedata
from pathlib import Path
from typing import Any

import yaml

from uw_perception.core.errors import ModelError, SourceError
from uw_perception.networks.module_tree import checked_layers
from uw_perception.system.files import share_dir
from uw_perception.system.text import read_yaml

Architecture = dict[str, Any]

SIZES = ("n", "s")
_BACKBONE, _NECK = (2, 4, 6, 8), (12, 15, 18, 21)
BLOCK_LAYERS = {
    "lark": _BACKBONE,
    "swin": _BACKBONE[1:],  # layer 2 is narrower than one attention head
    "deformable": _BACKBONE,
    "sppfcspc_ema": (9,),
    "sppf_simam": (9,),
    "fusion": _NECK,
}
_LAYERS = {
    "A2C2f", "ADown", "AConv", "Bottleneck", "C2", "C2PSA", "C2f", "C2fCIB", "C3", "C3Ghost", "C3k2", "Concat", "Conv",
    "DWConv", "Detect", "ELAN1", "GhostConv", "PSA", "RepNCSPELAN4", "SCDown", "SPP", "SPPELAN", "SPPF", "nn.Upsample",
}  # fmt: skip
_OTHER_TASKS = {"Segment": "segmentation", "Pose": "pose", "OBB": "oriented-box", "Classify": "classification"}
_ACTIVATIONS = {None, "nn.SiLU()", "nn.ReLU()", "nn.LeakyReLU(0.1)", "nn.Hardswish()"}
_WORDS = {"nc", "nearest", "None", "True", "False"}
_KEYS = ("activation", "scale", "scales", "depth_multiple", "width_multiple", "reg_max", "end2end", "backbone", "head")
MAX_LAYERS, MAX_REPEATS, MAX_ARGUMENT, MAX_MULTIPLE = 100, 12, 2048, 2


def option_key(value: object) -> str:
    """A name as the tables spell it, whether it was typed as the papers do (LarK, AdamW) or in full-width letters."""
    return unicodedata.normalize("NFKC", str(value)).strip().lower()


def checked(config: object) -> Architecture:
    """Validate `size` and `blocks`, and return them in canonical form."""
    if not isinstance(config, dict) or set(config) - {"size", "blocks"}:
        raise ModelError(f"An architecture has only the keys 'size' and 'blocks', not {reprlib.repr(config)}.")
    size, blocks = option_key(config.get("size", "n")), config.get("blocks") or {}
    if size not in SIZES:
        raise ModelError(f"Unknown size {size!r:.80}; use {' or '.join(SIZES)}.")
    if not isinstance(blocks, dict):
        raise ModelError("'blocks' maps layer numbers to block names, such as {4: lark}.")
    blocks = {str(layer): option_key(block) for layer, block in blocks.items()}
    for layer, block in blocks.items():
        if block not in BLOCK_LAYERS:
            raise ModelError(f"Unknown block {block!r:.80} in layer {layer:.80}; use one of {', '.join(BLOCK_LAYERS)}.")
        if layer not in map(str, BLOCK_LAYERS[block]):
            raise ModelError(f"A {block} block fits in layers {list(BLOCK_LAYERS[block])}, not in {layer:.80}.")
    return {"size": size, "blocks": {int(layer): block for layer, block in blocks.items()}}


def named_architectures() -> dict[str, Architecture]:
    """The three networks and the papers' ablations, from `config/architectures.yaml`."""
    table = yaml.safe_load((share_dir() / "config" / "architectures.yaml").read_bytes())
    return {name: checked(config) for name, config in table.items()}


def load_architecture(name_or_path: str) -> Architecture:
    """A named architecture, or one from a YAML file."""
    named = named_architectures()
    if name_or_path in named:
        return named[name_or_path]
    if option_key(name_or_path) in named and not Path(name_or_path).is_file():
        return named[option_key(name_or_path)]
    try:
        return checked(read_yaml(Path(name_or_path), typed=True))
    except (OSError, SourceError, ValueError) as error:
        raise ModelError(
            f"Cannot read the architecture ({error}). Give a YAML file or one of {', '.join(named)}."
        ) from error


def _plain(value: object) -> bool:
    return value in _WORDS if isinstance(value, str) else value is None or abs(float(value)) <= MAX_ARGUMENT  # type: ignore[arg-type]


def refuse_other_task(layer: str) -> None:
    """Raise `ModelError` if this is the head of a network that does not detect boxes."""
    for head, task in _OTHER_TASKS.items():
        if head in layer:
            raise ModelError(f"it is a {task} model. Use a detection model.")


def _check_row(row: list[Any]) -> None:
    _, repeats, layer, arguments = row
    refuse_other_task(layer)
    if layer not in _LAYERS:
        raise ModelError(f"its layer {layer!r:.80} is not a stock layer of YOLOv8, YOLO11 or YOLO26.")
    flat = [item for value in arguments for item in (value if isinstance(value, list) else [value])]
    if repeats > MAX_REPEATS or not all(map(_plain, flat)):
        raise ModelError(f"its layer {row!r:.200} has unsupported arguments.")


def checked_table(table: Any) -> dict[str, Any]:
    """Return the keys of `table` that describe the network. Messages complete "Cannot use FILE: "."""
    try:
        rows = table["backbone"] + table["head"]
        for row in reversed(rows):  # the head first: it names the task
            _check_row(row)
        multiples = [table.get("depth_multiple", 1), table.get("width_multiple", 1)]
        multiples += [factor for scale in (table.get("scales") or {}).values() for factor in scale[:2]]
        if len(rows) > MAX_LAYERS or max(multiples) > MAX_MULTIPLE or table.get("reg_max", 16) > MAX_ARGUMENT:
            raise ModelError("it is larger than any stock YOLO.")
        if table.get("activation") not in _ACTIVATIONS:
            raise ModelError(f"its activation {table['activation']!r:.80} is not supported.")
        if rows[-1][2] != "Detect":
            raise ModelError("it does not end in a detection head.")
        if table.get("channels", table.get("ch", 3)) != 3:
            raise ModelError("it does not take three-channel images.")
    except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise ModelError(f"its layer table is malformed ({error!r}).") from error
    return {key: table[key] for key in _KEYS if key in table}


def checked_stored(architecture: Architecture) -> Architecture:
    """Validate an architecture in any of the forms that files hold."""
    if "modules" in architecture:
        return {"modules": checked_layers(architecture["modules"])}
    if "ultralytics" in architecture:
        return {"ultralytics": checked_table(architecture["ultralytics"])}
    return checked(architecture)
