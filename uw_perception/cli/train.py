"""Train a detector on your own labelled images. DIR/best.safetensors is the model for the node.

The data is anything that `evaluate` reads. Without train and valid splits, the last dives or the last fifth are held
out. Training starts from a shipped model, so a few hundred images and some minutes go a long way.

  uw-perception train --data dataset/ --out runs/first
  uw-perception train --data dive_bag --labels labels/ --minutes 10 --out runs/quick
  uw-perception train --data dataset/ --recipe mu-released --out runs/paper
  uw-perception train --out runs/first --resume
  torchrun --nproc-per-node 2 -m uw_perception train --data dataset/ --out runs/two
"""

from __future__ import annotations

import argparse
import dataclasses
import logging
import os
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from uw_perception.cli import arguments as shared
from uw_perception.cli import destinations
from uw_perception.cli.terminal import progress
from uw_perception.core.defaults import DEFAULT_MODEL
from uw_perception.core.errors import ConfigError

if TYPE_CHECKING:
    from uw_perception.training.checkpoint import RunState

_RECIPE_OPTIONS = ("start", "architecture", "epochs", "minutes", "batch", "image_size", "patience", "seed", "box_loss")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", metavar="PATH", help="a dataset, or a bag or video with labels")
    parser.add_argument(
        "--out", type=destinations.out_folder, required=True, metavar="DIR", help="a new folder for the run"
    )
    parser.add_argument("--resume", action="store_true", help="continue the run in --out from its last checkpoint")
    parser.add_argument(
        "--recipe",
        help="default, stock, mu-released, mu-printed, dsw, urpc or a YAML file; the options below override it",
    )
    parser.add_argument(
        "--model",
        dest="start",
        metavar="MODEL",
        help=f"the starting weights: a shipped model, a file or `random` (default: {DEFAULT_MODEL})",
    )
    parser.add_argument(
        "--architecture", help="a name in config/architectures.yaml or a YAML file (default: that of --model)"
    )
    parser.add_argument("--box-loss", help="ciou (the default), mpdiou, mpdiou-diagonal, or wise-iou-v1, -v2 or -v3")
    parser.add_argument("--epochs", type=int, help="passes over the data (default: 100)")
    parser.add_argument("--minutes", type=float, help="a time budget, which the schedule shrinks to fit")
    parser.add_argument("--patience", type=int, help="stop after this many epochs without a gain (default: 50)")
    parser.add_argument(
        "--batch", type=int, help="images a step in each process (default: 16, or fewer for a small dataset)"
    )
    parser.add_argument(
        "--image-size", type=int, help="the long side of the network's input (default: that of --model)"
    )
    parser.add_argument("--seed", type=int, help="for the first weights, the order and the augmentation (default: 0)")
    parser.add_argument(
        "--compile", action="store_true", help="compile the network first, which takes minutes and pays on a GPU"
    )
    shared.add_node_options(parser, "device", "classes")
    parser.add_argument("--topic", help="the image topic, in a bag that has several")
    shared.add_labels(parser)
    shared.add_class_map(parser)


class _Bars:
    def __init__(self, visible: bool) -> None:
        self._visible, self._bar = visible, progress(None, None, disable=True)

    def reading(self, frames: int | None) -> Callable[[], object]:
        self._bar = progress(None, frames, "Reading", disable=not self._visible)
        return lambda: self._bar.update()

    def training(self, share: float) -> Callable[[float], object]:
        layout = "{desc}: {percentage:3.0f}%|{bar}| {elapsed} gone, {remaining} left"
        self._bar = progress(
            None, 1, "Training", initial=share, smoothing=0, bar_format=layout, disable=not self._visible
        )
        return lambda done: self._bar.update(min(done, 0.999) - self._bar.n)

    def close(self) -> None:
        self._bar.close()


def _absolute(path: str | Path | None) -> str | None:
    return None if path is None else os.path.abspath(path) if os.path.exists(path) else str(path)


def _resumed(state: RunState, arguments: argparse.Namespace, given: dict[str, Any]) -> RunState:
    """The checkpoint's settings hold. The first command may be repeated, and the data may have moved."""
    from uw_perception.training.recipe import load_recipe

    if arguments.recipe:
        asked = dataclasses.asdict(load_recipe(arguments.recipe, given))
        given = {name: value for name, value in asked.items() if value or name != "image_size"}
    if changed := [
        name
        for name, value in given.items()
        if name not in ("start", "architecture") and value != getattr(state.recipe, name)
    ]:
        raise ConfigError(
            f"This run has {changed[0]} {getattr(state.recipe, changed[0])}, which cannot change. "
            "Start a new run from its model."
        )
    moved = {name: _absolute(getattr(arguments, name)) for name in ("data", "labels") if getattr(arguments, name)}
    return dataclasses.replace(state, data=dataclasses.replace(state.data, **moved))  # type: ignore[arg-type]


def run(arguments: argparse.Namespace) -> int:
    if not (arguments.data or arguments.resume):
        raise ConfigError("Give the labelled images with --data, or continue a run with --resume.")
    leads = os.environ.get("RANK", "0") == "0"
    logging.getLogger("uw_perception").setLevel(logging.INFO if leads else logging.ERROR)
    for chatty in ("inference", "subprocesses"):
        logging.getLogger(f"uw_perception.{chatty}").setLevel(logging.WARNING)

    from uw_perception.training import workflow
    from uw_perception.training.checkpoint import FILE_NAME, load_checkpoint
    from uw_perception.training.data.dataset import DataOptions
    from uw_perception.training.recipe import load_recipe
    from uw_perception.training.trainer import BEST

    given = {name: value for name in _RECIPE_OPTIONS if (value := getattr(arguments, name)) is not None}
    tensors = None
    if arguments.resume:
        state, tensors = load_checkpoint(arguments.out)
        state = _resumed(state, arguments, given)
    else:
        data = DataOptions(
            str(_absolute(arguments.data)),
            _absolute(arguments.labels),
            arguments.topic,
            arguments.truth_topic,
            arguments.match,
            dict(arguments.class_map),
            arguments.classes,
        )
        state = workflow.new_run(load_recipe(arguments.recipe or "default", given), data)
    bars = _Bars(leads)
    try:
        metrics = workflow.train(
            arguments.out, state, tensors, bars, device=arguments.device, compiled=arguments.compile
        )
    except KeyboardInterrupt:
        if (arguments.out / FILE_NAME).exists():
            print(f"\nContinue with: uw-perception train --out {shlex.quote(str(arguments.out))} --resume")
        raise
    finally:
        bars.close()
    if metrics:
        print(
            f"{arguments.out / BEST}: mAP50 {100 * metrics['map50']:.1f}, "
            f"mAP50-95 {100 * metrics['map50_95']:.1f} (COCO, validation images)"
        )
        print(f"See report.html, curves.png and batch.jpg in {arguments.out}")
    return 0
