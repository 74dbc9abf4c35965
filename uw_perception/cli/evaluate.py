"""Score a detector on labelled footage: mAP with intervals, and a report. Only --live needs ROS.

Ground truth is a Detection2DArray topic in the bag, or YOLO, Pascal VOC or COCO labels. A dataset gives its valid
split unless --split says otherwise. DIR gets metrics.json, detections.json and report.html. Footage with no
animals needs only --empty, and gives the false boxes a frame and a minute.

  uw-perception evaluate dive_bag --labels labels/ --out results
  uw-perception evaluate dataset/ --model dsw-yolov8n --model yolov8-mu --degrade --out results
  uw-perception evaluate dive_bag --detections /camera/detections --out results
  uw-perception evaluate open_water.mkv --empty --out results
  uw-perception evaluate dive_bag --live --rate 30 --min-map50 0.7 --out results
"""

from __future__ import annotations

import argparse
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from uw_perception.cli import arguments as shared
from uw_perception.cli.terminal import counted, progress
from uw_perception.core import defaults
from uw_perception.core.errors import ConfigError
from uw_perception.ros.dds import go_private


def add_arguments(parser: argparse.ArgumentParser) -> None:
    fraction = shared.number(float, 0, 1)
    shared.add_source(parser)
    parser.add_argument(
        "--out",
        type=Path,
        required=True,
        metavar="DIR",
        help="where to write; an earlier evaluation there is replaced",
    )
    shared.add_overwrite(parser, "the default for this command")
    shared.add_merge(parser)
    shared.add_labels(parser)
    parser.add_argument(
        "--empty", action="store_true", help="SOURCE shows no animals, so it needs no labels and every box is false"
    )
    shared.add_class_map(parser)
    shared.add_node_options(parser, "classes")
    shared.add_model(
        parser,
        action="append",
        default=None,
        help=f"a shipped model or a file; repeat it to compare (default: {defaults.DEFAULT_MODEL})",
    )
    parser.add_argument(
        "--detections", action="append", default=[], metavar="TOPIC", help="score the detections recorded on this topic"
    )
    parser.add_argument("--live", action="store_true", help="replay into the real node; dropped frames count as misses")
    parser.add_argument(
        "--rate",
        type=shared.number(float, 0, 1000),
        help="with --live, frames a second; 0 waits for each answer (default: as recorded)",
    )
    parser.add_argument(
        "--degrade", action="store_true", help="also score under simulated turbidity, colour loss and blur"
    )
    parser.add_argument(
        "--confidence",
        type=fraction,
        default=defaults.CONFIDENCE,
        help=f"the threshold for precision and recall (default: {defaults.CONFIDENCE}); "
        f"mAP always uses {defaults.SCORING_CONFIDENCE}",
    )
    parser.add_argument(
        "--min-map50", type=fraction, metavar="0..1", help="exit with status 1 if any detector scores lower"
    )


def _false_boxes(empty: Mapping[str, Any]) -> str:
    from uw_perception.outputs.reports import rate

    text = f"false boxes on {counted(empty['frames'], 'empty frame')}: {empty['false_boxes']}"
    text += f", {rate(empty['false_boxes_per_frame'])} per frame"
    if empty["false_boxes_per_minute"] is not None:
        text += f", {rate(empty['false_boxes_per_minute'])} per minute"
    classes = ", ".join(f"{count} {name}" for name, count in empty["classes"].items())
    return text + (f" ({classes})" if classes else "")


def _print(metrics: Mapping[str, Any], already_shown: int) -> None:
    from uw_perception.outputs.reports import percent

    def ranged(row: Mapping[str, Any]) -> str:
        spans = {key: " to ".join(map(percent, row[f"{key}_interval"] or ())) for key in ("map50", "map50_95")}
        texts = [percent(row[key]) + (f" ({span})" if span else "") for key, span in spans.items()]
        return f"mAP50 {texts[0]}, mAP50-95 {texts[1]}"

    has_map = metrics["map50"] is not None
    scorer = f"scored as {metrics['scorer']}; 95% intervals in brackets" if has_map else "with no animals to find"
    print(f"{metrics['source']}: {counted(metrics['frames'], 'frame')}, {scorer}")
    for model in metrics["models"]:
        print(f"\n{model['name']}: {ranged(model) if has_map else 'no mAP'}")
        if live := model.get("live"):
            print(
                f"  at {live['rate_hz']:.1f} Hz: median latency {live['latency_median_ms']:.1f} ms, "
                f"{live['drop_rate']:.1%} dropped"
            )
        if model["empty_frames"]["frames"]:
            print(f"  {_false_boxes(model['empty_frames'])}")
        if not has_map:
            continue
        print(f"  {'class':<20}{'boxes':>7}{'AP50':>7}{'AP50-95':>9}{'precision':>11}{'recall':>8}")
        for name, row in model["classes"].items():
            cells = (
                f"{percent(row[key]):>{width}}"
                for key, width in {"ap50": 7, "ap50_95": 9, "precision": 11, "recall": 8}.items()
            )
            print(f"  {name:<20}{row['boxes']:>7}{''.join(cells)}{'  too few boxes to judge' * row['too_few_boxes']}")
    print()
    for row in metrics["differences"]:
        print(f"{row['name']} minus {row['minus']}: {ranged(row)}")
    for note in metrics["notes"][already_shown:]:
        print(f"note: {note}")


def run(arguments: argparse.Namespace) -> int:
    if arguments.rate is not None and not arguments.live:
        raise ConfigError("--rate sets the speed of --live. Add --live, or leave it out.")
    if arguments.empty and arguments.min_map50 is not None:
        raise ConfigError("Footage with no animals has no mAP, so --min-map50 cannot go with --empty. Leave one out.")
    options = shared.given(arguments, "detections", "labels", "truth_topic", "match", "classes", "confidence", "merge")
    options |= shared.given(arguments, "degrade", "empty", *defaults.RUNTIME) | {"class_map": dict(arguments.class_map)}
    if arguments.live:
        go_private()
        from uw_perception.ros.tools.live_scoring import LiveNode

        options["live"] = LiveNode(arguments.rate)

    from uw_perception.evaluation import degradation, evaluate

    source, models = shared.load_source(arguments, preferred_split="valid"), arguments.model or []
    passes = len(arguments.detections) + len(models) or 1
    with progress(None, source.count and source.count * passes * (1 + arguments.degrade * degradation.PASSES)) as bar:
        result = evaluate(source, arguments.out, models=models, on_frame=bar.update, **options)
    _print(result.metrics, len(source.notes))
    print(f"The report is {arguments.out / 'report.html'}")
    if arguments.min_map50 is None:
        return 0
    failing = [model for model in result.models if model.map50 is None or model.map50 < arguments.min_map50]
    for model in failing:
        if model.map50 is None:
            print(f"FAILED: {model.name} has no mAP50 to hold to --min-map50, as no object is labelled")
        else:
            print(f"FAILED: {model.name} has mAP50 {model.map50:.4f}, below {arguments.min_map50}")
    return 1 if failing else 0
