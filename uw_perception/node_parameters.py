"""The node's parameters, as one table that the node, the launch file and the docs' test all read."""

from __future__ import annotations

import difflib
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from uw_perception import options
from uw_perception.errors import ConfigError


@dataclass(frozen=True)
class Parameter:
    """`live` ones may change at any time; the others only while the node is unconfigured."""

    name: str
    default: Any
    description: str
    limits: tuple[float, float] | None = None
    choices: tuple[str, ...] = ()
    is_list: bool = False
    live: bool = False

    @property
    def help(self) -> str:
        default = ",".join(self.default) if isinstance(self.default, list) else self.default
        return self.description + (f" (default: {default})" if default else "")

    def parse(self, value: Any) -> Any:
        """The value in its proper type. A whole number serves as a float, and `a,b` as a list."""
        if self.is_list:
            items = value.split(",") if isinstance(value, str) else [] if value is None else value
            if isinstance(items, (list, tuple)) and all(isinstance(item, str) for item in items):
                return tuple(item.strip() for item in items if item.strip())
            raise ConfigError(f"{self.name} must be a list of names, or names joined by commas, not {value!r}.")
        kind = type(self.default)
        if type(value) is not kind and (type(value), kind) != (int, float):
            raise ConfigError(f"{self.name} must be of type {kind.__name__}, not {value!r}.")
        if self.limits and not self.limits[0] <= value <= self.limits[1]:
            raise ConfigError(f"{self.name} must be from {self.limits[0]} to {self.limits[1]}, not {value}.")
        if self.choices and value not in self.choices:
            raise ConfigError(f"{self.name} must be one of {', '.join(self.choices)}, not {value!r}.")
        return kind(value)


_TABLE = (
    Parameter(
        "model",
        options.DEFAULT_MODEL,
        "A shipped model's name, a .safetensors model file or an Ultralytics .pt",
        live=True,
    ),
    Parameter(
        "image_topics", [options.DEFAULT_TOPIC], "The cameras; each carries Image or CompressedImage", is_list=True
    ),
    Parameter("output_namespaces", "", "Where each camera's outputs go; empty means beside its topic", is_list=True),
    Parameter("device", "auto", "auto, cpu, cuda or cuda:N", live=True),
    Parameter("backend", "auto", "What runs the network", choices=options.BACKENDS, live=True),
    Parameter("precision", "auto", "The network's number format", choices=options.PRECISIONS, live=True),
    Parameter(
        "image_size",
        0,
        "The long side of the network's input; 0 means the model's own",
        (0, options.IMAGE_SIZE_RANGE[1]),
        live=True,
    ),
    Parameter("confidence", options.CONFIDENCE, "The score that a detection must exceed", (0.0, 1.0), live=True),
    Parameter(
        "iou",
        options.IOU,
        "The overlap above which the weaker of two boxes of a class is removed",
        (0.0, 1.0),
        live=True,
    ),
    Parameter("max_detections", options.MAX_DETECTIONS, "The most boxes in one frame", (1, 10_000), live=True),
    Parameter("classes", "", "The class names to keep; empty means all", is_list=True, live=True),
    Parameter("tracking", True, "Fill each detection's id with its track", live=True),
    Parameter("depth_topics", "", "For each camera, a registered depth image or `none`", is_list=True),
    Parameter(
        "depth_max_age", 0.1, "The most seconds between a picture's stamp and its depth image's", (0.0, 10.0), live=True
    ),
    Parameter("altimeter_topics", "", "For each camera, a Range topic or `none`", is_list=True),
    Parameter("looks_down", False, "Declares that the cameras with an altimeter look straight down"),
    Parameter("altimeter_offset", 0.0, "Metres by which the camera is above the altimeter", (-10.0, 10.0), live=True),
    Parameter(
        "altimeter_max_age", 0.5, "The most seconds between a picture's stamp and its Range's", (0.0, 60.0), live=True
    ),
    Parameter("annotated_size", 640, "The annotated image's longest side, at most", (32, 8192), live=True),
    Parameter("annotated_rate", 5.0, "Annotated images a second, at most", (0.01, 1000.0), live=True),
    Parameter("preview_size", 480, "The JPEG preview's longest side, at most", (32, 1920), live=True),
    Parameter("preview_rate", 10.0, "Previews a second, at most", (0.01, 100.0), live=True),
    Parameter(
        "preview_kbps", 500.0, "Kilobits a second of each camera's preview, at most", (1.0, 100_000.0), live=True
    ),
    Parameter(
        "reliability",
        "auto",
        "The subscription's QoS; auto follows the publisher",
        choices=("auto", "reliable", "best_effort"),
    ),
    Parameter("hang_timeout", 60.0, "Seconds after which a frame that is stuck ends the process", (5.0, 3600.0)),
    Parameter("autostart", True, "Configure and activate without a lifecycle manager"),
)
PARAMETERS = {parameter.name: parameter for parameter in _TABLE}


def refuse_misspellings(given: Collection[str]) -> None:
    """ROS ignores a name that no node declares. Other names must pass, as nodes share files and launch arguments."""
    unset = PARAMETERS.keys() - given
    for name in given:
        if name not in PARAMETERS and (meant := difflib.get_close_matches(name, unset, 1, cutoff=0.85)):
            raise ConfigError(f"There is no parameter {name}. Write {meant[0]}; if {name} is another node's, set both.")
