"""The node's parameters, as one table that the node, the launch file and the docs' test all read."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, fields, replace
from typing import Any

from uw_perception.core import defaults
from uw_perception.core.errors import ConfigError
from uw_perception.core.tile_setting import OFF, parse_tiles
from uw_perception.sources.live.address import without_secrets


@dataclass(frozen=True)
class ParameterSpec:
    """One parameter's name, default and limits.

    `live` ones may change at any time; the others only while the node is unconfigured. One with a `parser` takes
    values of several types.
    """

    name: str
    default: Any
    description: str
    limits: tuple[float, float] | None = None
    choices: tuple[str, ...] = ()
    is_list: bool = False
    live: bool = False
    parser: Callable[[object], Any] | None = None

    @property
    def help(self) -> str:
        default = ",".join(self.default) if isinstance(self.default, list) else self.default
        return self.description + (f" (default: {default})" if default else "")

    def parse(self, value: Any) -> Any:
        """The value in its proper type. A whole number serves as a float, and `a,b` as a list."""
        if self.parser:
            return self.parser(value)
        if self.is_list:
            items = value.split(",") if isinstance(value, str) else [] if value is None else value
            if isinstance(items, (list, tuple)) and all(isinstance(item, str) for item in items):
                return tuple(item.strip() for item in items if item.strip())
            raise ConfigError(
                without_secrets(f"{self.name} must be a list of names, or names joined by commas, not {value!r}.")
            )
        kind = type(self.default)
        if type(value) is not kind and (type(value), kind) != (int, float):
            raise ConfigError(f"{self.name} must be of type {kind.__name__}, not {value!r}.")
        if self.limits and not self.limits[0] <= value <= self.limits[1]:
            raise ConfigError(f"{self.name} must be from {self.limits[0]} to {self.limits[1]}, not {value}.")
        if self.choices and value not in self.choices:
            raise ConfigError(f"{self.name} must be one of {', '.join(self.choices)}, not {value!r}.")
        return kind(value)


def ros_value(setting: Any) -> Any:
    """A setting as a ROS parameter, which cannot be an empty list."""
    return (list(setting) or "") if isinstance(setting, tuple) else setting


def _live(default: Any, description: str, limits: tuple[float, float] | None = None, **more: Any) -> Any:
    return _fixed(default, description, limits, live=True, **more)


def _fixed(default: Any, description: str, limits: tuple[float, float] | None = None, **more: Any) -> Any:
    return field(default=default, metadata={"description": description, "limits": limits, **more})


@dataclass(frozen=True)
class Settings:
    """One checked value for each of the node's parameters."""

    model: str = _live(
        defaults.DEFAULT_MODEL, "A shipped model's name, a .safetensors model file or an Ultralytics .pt"
    )
    image_topics: tuple[str, ...] = _fixed(
        (defaults.DEFAULT_TOPIC,), "The cameras' topics; each carries pictures or compressed video"
    )
    video_urls: tuple[str, ...] = _fixed((), "Live streams: udp://0.0.0.0:PORT, rtsp://..., an SDP file or /dev/videoN")
    video_frame_ids: tuple[str, ...] = _fixed((), "For each stream, its frame_id; empty means its namespace's name")
    video_calibrations: tuple[str, ...] = _fixed((), "For each stream, camera_calibration's YAML file or `none`")
    output_namespaces: tuple[str, ...] = _fixed((), "Where each camera's outputs go; empty means beside its topic")
    device: str = _live("auto", "auto, cpu, cuda or cuda:N")
    backend: str = _live("auto", "What runs the network", choices=defaults.BACKENDS)
    precision: str = _live("auto", "The network's number format", choices=defaults.PRECISIONS)
    image_size: int = _live(
        0, "The long side of the network's input; 0 means the model's own", (0, defaults.IMAGE_SIZE_RANGE[1])
    )
    tiles: str = _live(
        OFF, "Find small animals in large frames: off, auto, or a tile's side in the frame's pixels", parser=parse_tiles
    )
    confidence: float = _live(defaults.CONFIDENCE, "The score that a detection must exceed", (0.0, 1.0))
    iou: float = _live(
        defaults.IOU, "The overlap above which the weaker of two boxes of a class is removed", (0.0, 1.0)
    )
    max_detections: int = _live(defaults.MAX_DETECTIONS, "The most boxes in one frame", (1, 10_000))
    classes: tuple[str, ...] = _live((), "The class names to keep; empty means all")
    merge: bool = _live(True, "Keep one box for each animal")
    tracking: bool = _live(True, "Fill each detection's id with its track")
    first_track_id: int = _fixed(1, "The lowest track id; the launch file raises it for a restart", (1, 10**15))
    depth_topics: tuple[str, ...] = _fixed((), "For each camera, a registered depth image or `none`")
    depth_max_age: float = _live(0.1, "The most seconds between a picture's stamp and its depth image's", (0.0, 10.0))
    altimeter_topics: tuple[str, ...] = _fixed((), "For each camera, a Range topic or `none`")
    looks_down: bool = _fixed(False, "Declares that the cameras with an altimeter look straight down")
    altimeter_offset: float = _live(0.0, "Metres by which the camera is above the altimeter", (-10.0, 10.0))
    altimeter_max_age: float = _live(0.5, "The most seconds between a picture's stamp and its Range's", (0.0, 60.0))
    annotated_size: int = _live(640, "The annotated image's longest side, at most", (32, 8192))
    annotated_rate: float = _live(5.0, "Annotated images a second, at most", (0.01, 1000.0))
    preview_size: int = _live(480, "The JPEG preview's longest side, at most", (32, 1920))
    preview_rate: float = _live(10.0, "Previews a second, at most", (0.01, 100.0))
    preview_kbps: float = _live(500.0, "Kilobits a second of each camera's preview, at most", (1.0, 100_000.0))
    reliability: str = _fixed(
        "auto", "The subscription's QoS; auto follows the publisher", choices=("auto", "reliable", "best_effort")
    )
    hang_timeout: float = _fixed(60.0, "Seconds after which a frame that is stuck ends the process", (5.0, 3600.0))
    autostart: bool = _fixed(True, "Configure and activate without a lifecycle manager")

    def values(self, *names: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names}

    @property
    def network(self) -> dict[str, Any]:
        """The settings that only loading a model can change."""
        return self.values("model", *defaults.RUNTIME)

    def with_network_of(self, other: Settings) -> Settings:
        """These settings, with another's network and the classes that belong to it."""
        return replace(self, **other.network, classes=other.classes)


PARAMETERS = {
    one.name: ParameterSpec(one.name, ros_value(one.default), is_list=isinstance(one.default, tuple), **one.metadata)
    for one in fields(Settings)
}


def misspellings(given: Collection[str], known: Collection[str] = PARAMETERS) -> list[str]:
    """A sentence on each name that is nearly a known one which is not given. ROS would ignore it without a word."""
    unset = set(known).difference(given)
    return [
        f"There is no parameter {name}. Write {meant[0]}."
        for name in given
        if name not in known and (meant := difflib.get_close_matches(name, unset, 1, cutoff=0.85))
    ]


def refuse_misspellings(given: Collection[str], known: Collection[str] = PARAMETERS) -> None:
    """Raise `ConfigError` for `misspellings`, among names that cannot be meant for anyone else."""
    if sentences := misspellings(given, known):
        raise ConfigError(" ".join(sentences))
