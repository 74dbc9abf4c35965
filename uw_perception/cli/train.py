"""Train a detector on your own labelled images. DIR/best.safetensors is the model for the node.

The data is anything that `evaluate` reads. Without train and valid splits, the last dives or the last fifth are held
out. Training starts from a shipped model, so a few hundred images and some minutes go a long way.

--data and --background may repeat. --labels, --topic, --truth-topic, --match, --weight and --absent belong to the one
before them. The starting model's classes that the data cannot teach are kept.

  uw-perception train --data dataset/ --out runs/first
  uw-perception train --data dive_bag --labels labels/ --minutes 10 --out runs/quick
  uw-perception train --data reef/ --data dive_bag --labels labels/ --weight 2 --background deck.mp4 --out runs/both
  uw-perception train --data dataset/ --recipe mu-released --out runs/paper
  uw-perception train --out runs/first --resume
  torchrun --nproc-per-node 2 -m uw_perception train --data dataset/ --out runs/two
"""

from __future__ import annotations

import argparse
import contextlib
import logging
import os
import shlex
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from uw_perception.cli import arguments as shared
from uw_perception.cli.terminal import progress
from uw_perception.core.defaults import DEFAULT_MODEL
from uw_perception.core.errors import ConfigError
from uw_perception.ros.settings import PARAMETERS

_RECIPE_OPTIONS = (
    "recipe",
    "model",
    "architecture",
    "epochs",
    "minutes",
    "batch",
    "image_size",
    "patience",
    "seed",
    "box_loss",
    "keep_classes",
)


class _InOrder(argparse.Action):
    """Collects the options that describe the sets, in the order in which they were given."""

    def __call__(self, parser: object, namespace: argparse.Namespace, value: Any, flag: str | None = None) -> None:
        namespace.set_options = [*namespace.set_options, (self.dest, value)]


def _set_options(given: Sequence[tuple[str, Any]]) -> list[dict[str, Any]]:
    """The options of each set. Those of a single one may come before it."""
    sets: list[dict[str, Any]] = []
    early: dict[str, Any] = {}
    for name, value in given:
        if name in ("data", "background"):
            sets.append({"data": value, "background": name == "background"})
        elif name in (own := sets[-1] if sets else early):
            raise ConfigError(f"--{name.replace('_', '-')} is given twice for one set. Put each after its own --data.")
        else:
            own[name] = value
    if early and len(sets) > 1:
        raise ConfigError(
            f"With several sets, put --{next(iter(early)).replace('_', '-')} after the --data that it is for."
        )
    return [early | one for one in sets or [{}]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(set_options=[])
    for flag, metavar, kind, text in (
        ("--data", "PATH", str, "a dataset, or a bag or video with labels"),
        ("--background", "PATH", str, "a folder, video or bag that shows no animal of any class"),
        ("--topic", "TOPIC", str, "the image topic, in a bag that has several"),
        ("--weight", "N", float, "how often each of the set's pictures is seen in an epoch (default: 1)"),
        (
            "--absent",
            "A,B",
            PARAMETERS["classes"].parse,
            "other sets' classes that are in none of its pictures, or all",
        ),
    ):
        parser.add_argument(flag, metavar=metavar, type=kind, action=_InOrder, help=text)
    shared.add_labels(parser, _InOrder)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new folder for the run")
    parser.add_argument("--resume", action="store_true", help="continue the run in --out from its last checkpoint")
    parser.add_argument(
        "--recipe",
        help="default, stock, mu-released, mu-printed, dsw, urpc or a YAML file; the options below override it",
    )
    parser.add_argument(
        "--model",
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
    shared.add_tiles(parser, None, "cut large pictures with small boxes into tiles; auto decides from the labels")
    parser.add_argument("--seed", type=int, help="for the first weights, the order and the augmentation (default: 0)")
    parser.add_argument(
        "--compile", action="store_true", help="compile the network first, which takes minutes and pays on a GPU"
    )
    shared.add_node_options(parser, "device", "classes")
    parser.add_argument(
        "--no-keep-classes",
        dest="keep_classes",
        action="store_const",
        const=False,
        help="drop the starting model's classes that the data cannot teach, for a faster model",
    )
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


def _figures(scores: Any) -> str:
    if scores.map50 is None:
        return f"{scores.empty_frames.false_boxes} false boxes in {scores.empty_frames.frames} frames"
    return f"mAP50 {100 * scores.map50:.1f}, mAP50-95 {100 * scores.map50_95:.1f} (COCO)"


def run(arguments: argparse.Namespace) -> None:
    leads = os.environ.get("RANK", "0") == "0"
    logging.getLogger("uw_perception").setLevel(logging.INFO if leads else logging.ERROR)
    for chatty in ("inference", "system.subprocesses"):
        logging.getLogger(f"uw_perception.{chatty}").setLevel(logging.WARNING)

    from uw_perception.system.hardware import reuse_large_buffers
    from uw_perception.training import TrainingSet, train
    from uw_perception.training.checkpoint import FILE_NAME

    reuse_large_buffers(largest=2**30, spare=2**31 - 1)
    options = shared.given(arguments, "resume", "device", "classes", "tiles", *_RECIPE_OPTIONS)
    sets = _set_options(arguments.set_options)
    if "data" not in sets[0]:  # a run that is resumed
        options["labels"] = sets.pop().get("labels")
    with contextlib.closing(_Bars(leads)) as bars:
        try:
            result = train(
                [TrainingSet(**one) for one in sets],
                arguments.out,
                class_map=dict(arguments.class_map),
                compiled=arguments.compile,
                display=bars,
                **options,
            )
        except KeyboardInterrupt:
            if (arguments.out / FILE_NAME).exists():
                print(f"\nContinue with: uw-perception train --out {shlex.quote(str(arguments.out))} --resume")
            raise
    if result.evaluations:
        print(f"{result.model}, on the validation images:")
        for name, evaluation in result.evaluations.items():
            print(f"  {evaluation.metrics['doubt'] or f'{name}: {_figures(evaluation.models[0])}'}")
        print(f"See report.html, curves.png and batch.jpg in {arguments.out}")
