"""Everything that decides how a network is trained."""

from __future__ import annotations

import dataclasses
import reprlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from uw_perception.core.defaults import DEFAULT_MODEL, IMAGE_SIZE_RANGE
from uw_perception.core.errors import ConfigError, SourceError
from uw_perception.networks.architecture import option_key
from uw_perception.system.files import share_dir
from uw_perception.system.text import parse_yaml, read_text

RANDOM = "random"
BOX_LOSSES = ("ciou", "mpdiou", "mpdiou-diagonal", "wise-iou-v1", "wise-iou-v2", "wise-iou-v3")


def _within(default: Any, low: float, high: float) -> Any:
    return field(default=default, metadata={"limits": (low, high)})


def _one_of(*choices: str) -> Any:
    return field(default=choices[0], metadata={"choices": choices})


@dataclass(frozen=True)
class Recipe:
    """The settings of a training run. docs/training.md describes each."""

    start: str = DEFAULT_MODEL
    architecture: Any = None
    keep_classes: bool = True
    image_size: int = _within(0, 0, IMAGE_SIZE_RANGE[1])
    square: bool = False
    epochs: int = _within(100, 1, 100_000)
    minutes: float = _within(0.0, 0, 1e6)
    patience: int = _within(50, 1, 100_000)
    batch: int = _within(0, 0, 4096)
    nominal_batch: int = _within(0, 0, 4096)
    seed: int = _within(0, 0, 2**32 - 1)
    box_loss: str = _one_of(*BOX_LOSSES)
    optimizer: str = _one_of("adamw", "sgd")
    rate: float = _within(0.001, 1e-9, 1e9)
    rate_per_class: bool = False
    final_rate: float = _within(0.01, 0, 1)
    offset_rate: float = _within(0.05, 0, 1)
    momentum: float = _within(0.9, 0.01, 0.999)
    weight_decay: float = _within(0.05, 0, 1)
    warmup_epochs: float = _within(3.0, 0, 1000)
    bias_warmup_rate: float = _within(0.0, 0, 1)
    mosaic_share: float = _within(0.9, 0, 1)
    mixup: float = _within(0.0, 0, 0.5)
    scale: tuple[float, float] = _within((0.5, 1.5), 0.05, 8)
    aspect: tuple[float, float] = _within((0.85, 1.15), 0.05, 8)
    translate: float = _within(0.1, 0, 0.5)
    flip_horizontal: float = _within(0.5, 0, 1)
    flip_vertical: float = _within(0.0, 0, 1)
    saturation: float = _within(0.5, 0, 1)
    gain: float = _within(0.3, 0, 1)
    tint: float = _within(0.1, 0, 1)
    water: float = _within(0.25, 0, 1)
    hue: float = _within(0.0, 0, 1)
    clutter: float = _within(0.0, 0, 1)


def _number(value: Any) -> float:
    if isinstance(value, bool):
        raise TypeError("a truth value is no number")
    return float(value)  # YAML reads 1e-3 as text


def _parsed(spec: dataclasses.Field[Any], value: Any) -> Any:
    kind: type = type(spec.default)
    low, high = spec.metadata.get("limits", (None, None))
    try:
        if kind is tuple:
            first, second = map(_number, value)
            if isinstance(value, (list, tuple)) and low <= first <= second <= high:
                return first, second
        elif low is not None:
            number = _number(value)
            if low <= number <= high and kind(number) == number:
                return kind(number)
        elif spec.default is None:
            if value is None or isinstance(value, (str, dict)):
                return value
        elif "choices" in spec.metadata:
            if option_key(value) in spec.metadata["choices"]:
                return option_key(value)
        elif isinstance(value, kind):
            return value
    except (OverflowError, TypeError, ValueError):
        pass
    if low is not None:
        noun = {tuple: "two rising numbers", int: "a whole number", float: "a number"}[kind]
        wanted = f"{noun} from {low} to {high}"
    else:
        wanted = " or ".join(spec.metadata.get("choices", ["true", "false"] if kind is bool else ["text"]))
    raise ConfigError(f"The recipe's {spec.name} must be {wanted}, not {reprlib.repr(value)}.")


def make_recipe(values: Mapping[str, Any]) -> Recipe:
    """A recipe from values by name, checked."""
    specs = {spec.name: spec for spec in dataclasses.fields(Recipe)}
    if unknown := [str(key) for key in values if key not in specs]:
        raise ConfigError(f"A recipe has no {', '.join(unknown):.200}. Its keys are: {', '.join(specs)}.")
    return Recipe(**{key: _parsed(specs[key], value) for key, value in values.items()})


def named_recipes() -> dict[str, dict[str, Any]]:
    """The values of the recipes in `config/recipes.yaml`."""
    return dict(yaml.safe_load((share_dir() / "config" / "recipes.yaml").read_bytes()))


def load_recipe(name_or_path: str, overrides: Mapping[str, Any]) -> Recipe:
    """A named recipe, or a YAML file, which may build on a named one with `base`."""
    named = named_recipes()
    if name_or_path in named:
        return make_recipe({**named[name_or_path], **overrides})
    if not Path(name_or_path).is_file():
        raise ConfigError(f"There is no recipe {name_or_path}. Give a YAML file or one of {', '.join(named)}.")
    try:
        values = parse_yaml(read_text(Path(name_or_path)), name_or_path) or {}
    except SourceError as error:
        raise ConfigError(str(error)) from error
    if not isinstance(values, dict):
        raise ConfigError(f"{name_or_path} must hold `key: value` lines.")
    base = option_key(values.pop("base", "default"))
    if base not in named:
        raise ConfigError(f"The `base` in {name_or_path} must name a recipe: {', '.join(named)}.")
    return make_recipe({**named[base], **values, **overrides})
