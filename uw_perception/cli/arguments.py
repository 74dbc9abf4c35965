"""Options that several commands share."""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from uw_perception.core import defaults
from uw_perception.core.errors import ConfigError
from uw_perception.core.tile_setting import AUTO, parse_tiles
from uw_perception.ros.settings import PARAMETERS

if TYPE_CHECKING:
    from uw_perception.inference.detector import Detector
    from uw_perception.sources.source import Source


def number(kind: type, low: float, high: float) -> Callable[[str], Any]:
    """An argument type for an int or a float within limits."""

    def parse(text: str) -> Any:
        value = kind(text)
        if not low <= value <= high:
            raise argparse.ArgumentTypeError(f"must be from {low} to {high}, not {text}")
        return value

    parse.__name__ = kind.__name__  # argparse names it when the text is no number
    return parse


def frame_size(text: str) -> tuple[int, int]:
    """An argument type for `WIDTHxHEIGHT`."""
    if not (match := re.fullmatch(r"([1-9]\d{0,3})[x×]([1-9]\d{0,3})", text.lower())):
        raise argparse.ArgumentTypeError(f"must be WIDTHxHEIGHT, such as 1920x1080, not {text}")
    return int(match[1]), int(match[2])


def add_source(parser: argparse.ArgumentParser, **positional: Any) -> None:
    """Add SOURCE, and the options that choose a part of it."""
    text = "a bag, a video, an image, a folder of images, a dataset, or `synthetic` for the synthetic dive"
    parser.add_argument("source", metavar="SOURCE", help=text, **positional)
    parser.add_argument("--topic", help="the image topic, in a bag that has several")
    parser.add_argument("--split", help="the part of a dataset: train, valid, test or all")


def add_node_options(parser: argparse.ArgumentParser, *names: str) -> None:
    """Offer node parameters as options, with the same meaning and limits."""
    for name in names:
        parameter = PARAMETERS[name]
        kind: Callable[[str], Any] = parameter.parse if parameter.is_list else str
        if parameter.limits:
            kind = number(type(parameter.default), *parameter.limits)
        choices = parameter.choices or None
        metavar = "A,B" if parameter.is_list else None
        parser.add_argument(
            f"--{name.replace('_', '-')}",
            metavar=metavar,
            type=kind,
            default=parameter.default,
            choices=choices,
            help=parameter.help,
        )


def _tiles(text: str) -> str:
    try:
        return parse_tiles(text)
    except ConfigError as error:
        raise argparse.ArgumentTypeError(str(error).removeprefix("tiles ")) from error


def add_tiles(
    parser: argparse.ArgumentParser,
    default: str | None = AUTO,
    text: str = "cut large pictures into tiles to find small animals; auto decides from each picture",
) -> None:
    """Add `--tiles`."""
    text += f", and SIZE is a tile's side in the picture's pixels (default: {default or AUTO})"
    parser.add_argument("--tiles", type=_tiles, default=default, metavar="auto|off|SIZE", help=text)


def add_model(parser: argparse.ArgumentParser, *, tiles: str = AUTO, **overrides: Any) -> None:
    """Add `--model`, with these settings of argparse's, and the options that say how it runs."""
    text = (
        f"{defaults.DEFAULT_MODEL} (the default), yolov8-mu, yolov8n, a .safetensors model file or an Ultralytics .pt"
    )
    settings: dict[str, Any] = {"default": defaults.DEFAULT_MODEL, "help": text}
    parser.add_argument("--model", **settings | overrides)
    add_node_options(parser, *(name for name in defaults.RUNTIME if name != "tiles"))
    add_tiles(parser, tiles)


def add_merge(parser: argparse.ArgumentParser) -> None:
    """Add `--no-merge`."""
    parser.add_argument(
        "--no-merge", dest="merge", action="store_false", help="keep the second boxes that NMS leaves on one animal"
    )


def add_detection(parser: argparse.ArgumentParser) -> None:
    """Add the options of a command that detects as the node does."""
    add_model(parser)
    add_node_options(parser, *defaults.THRESHOLDS)
    add_merge(parser)


def add_overwrite(parser: argparse.ArgumentParser, text: str = "replace this command's earlier output") -> None:
    """Add `--overwrite`."""
    parser.add_argument("--overwrite", action="store_true", help=text)


def add_labels(parser: argparse.ArgumentParser, action: Any = "store") -> None:
    """Add the options that say where the ground truth is."""
    text = "a folder of YOLO or VOC labels, a data.yaml or a COCO file (default: those that come with SOURCE)"
    parser.add_argument("--labels", type=Path, metavar="PATH", action=action, help=text)
    parser.add_argument(
        "--truth-topic", metavar="TOPIC", action=action, help="the bag's Detection2DArray topic with the ground truth"
    )
    parser.add_argument(
        "--match",
        action=action,
        choices=("auto", "name", "stamp", "index0", "index1"),
        default="auto",
        help="what a label's name holds: the image's name, its stamp, or the frame's number counted from 0 or 1",
    )


def _renames(text: str) -> list[tuple[str, str]]:
    pairs = [pair.partition("=") for pair in text.split(",")]
    if not all(old.strip() and new.strip() for old, _, new in pairs):
        raise argparse.ArgumentTypeError(f"must be OLD=NEW, such as urchin=echinus, not {text}")
    return [(old.strip(), new.strip()) for old, _, new in pairs]


def add_class_map(parser: argparse.ArgumentParser) -> None:
    """Add `--class-map`."""
    parser.add_argument(
        "--class-map",
        type=_renames,
        action="extend",
        default=[],
        metavar="OLD=NEW",
        help="two names, or a number and a name, for one class; may repeat",
    )


def given(arguments: argparse.Namespace, *names: str) -> dict[str, Any]:
    """Those of these options that the command has and that have a value, as keyword arguments."""
    return {name: value for name in names if (value := getattr(arguments, name, None)) is not None}


def detector_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The options that `Detector.load` takes."""
    return given(arguments, *defaults.RUNTIME, *defaults.THRESHOLDS)


def load_detector(arguments: argparse.Namespace) -> Detector:
    """The detector that the options describe."""
    from uw_perception.inference.detector import Detector

    return Detector.load(arguments.model, **detector_options(arguments))


def load_source(arguments: argparse.Namespace, preferred_split: str | None = None) -> Source:
    """The source that the options describe."""
    from uw_perception.sources.any_source import open_source

    return open_source(arguments.source, topic=arguments.topic, split=arguments.split, preferred_split=preferred_split)
