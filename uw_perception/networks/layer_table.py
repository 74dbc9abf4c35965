"""The checks that make an Ultralytics layer table safe to parse.

Ultralytics' parser evaluates `activation` as Python and calls any module that a row names, including some that
download weights. Only tables of stock detection layers with plain, bounded arguments are let through.
"""

from __future__ import annotations

from typing import Any

from uw_perception.errors import ModelError

_LAYERS = {
    "A2C2f", "ADown", "AConv", "Bottleneck", "C2", "C2PSA", "C2f", "C2fCIB", "C3", "C3Ghost", "C3k2", "Concat", "Conv",
    "DWConv", "Detect", "ELAN1", "GhostConv", "PSA", "RepNCSPELAN4", "SCDown", "SPP", "SPPELAN", "SPPF", "nn.Upsample",
}  # fmt: skip
_OTHER_TASKS = {"Segment": "segmentation", "Pose": "pose", "OBB": "oriented-box", "Classify": "classification"}
_ACTIVATIONS = {None, "nn.SiLU()", "nn.ReLU()", "nn.LeakyReLU(0.1)", "nn.Hardswish()"}
_WORDS = {"nc", "nearest", "None", "True", "False"}
_KEYS = ("activation", "scale", "scales", "depth_multiple", "width_multiple", "reg_max", "end2end", "backbone", "head")
MAX_LAYERS, MAX_REPEATS, MAX_ARGUMENT, MAX_MULTIPLE = 100, 12, 2048, 2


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
