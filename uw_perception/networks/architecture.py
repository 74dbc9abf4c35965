"""Architectures as data: YOLOv8 at a size, with some of its layers replaced.

    size: n
    blocks: {4: lark, 6: lark, 8: swin}

A model converted from Ultralytics has its layer table under the single key `ultralytics` instead.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import yaml

from uw_perception.core.errors import ModelError
from uw_perception.system.files import share_dir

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


def checked(config: object) -> Architecture:
    """Validate `size` and `blocks`, and return them in canonical form."""
    if not isinstance(config, dict) or set(config) - {"size", "blocks"}:
        raise ModelError(f"An architecture has only the keys 'size' and 'blocks', not {config!r:.200}.")
    size, blocks = config.get("size", "n"), config.get("blocks") or {}
    if size not in SIZES:
        raise ModelError(f"Unknown size {size!r}; use {' or '.join(SIZES)}.")
    if not isinstance(blocks, dict):
        raise ModelError("'blocks' maps layer numbers to block names, such as {4: lark}.")
    for layer, block in blocks.items():
        if str(block) not in BLOCK_LAYERS:
            raise ModelError(f"Unknown block {block!r} in layer {layer}; use one of {', '.join(BLOCK_LAYERS)}.")
        if str(layer) not in map(str, BLOCK_LAYERS[block]):
            raise ModelError(f"A {block} block fits in layers {list(BLOCK_LAYERS[block])}, not in {layer}.")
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
    try:
        return checked(yaml.safe_load(Path(name_or_path).read_bytes()))
    except (OSError, yaml.YAMLError) as error:
        raise ModelError(
            f"Cannot read the architecture ({error}). Give a YAML file or one of {', '.join(named)}."
        ) from error


def _plain(value: object) -> bool:
    return value in _WORDS if isinstance(value, str) else value is None or abs(float(value)) <= MAX_ARGUMENT  # type: ignore[arg-type]


def _check_row(row: list[Any]) -> None:
    _, repeats, layer, arguments = row
    for head, task in _OTHER_TASKS.items():
        if head in layer:
            raise ModelError(f"it is a {task} model. Use a detection model.")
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
    except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
        raise ModelError(f"its layer table is malformed ({error!r}).") from error
    return {key: table[key] for key in _KEYS if key in table}
