"""Architectures as data: YOLOv8 at a size, with some of its layers replaced.

    size: n
    blocks: {4: lark, 6: lark, 8: swin}

A model converted from Ultralytics has its layer table under the single key `ultralytics` instead.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import yaml

from uw_perception.errors import ModelError
from uw_perception.files import share_dir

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
