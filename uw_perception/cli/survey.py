"""Count the animals in a dive: tracked individuals and MaxN, with a report in which each count can be checked.

DIR gets detections.csv, counts.csv, viame.csv and report.html. Where the bag has a NavSatFix or Odometry topic,
sightings carry the vehicle's position.

  uw-perception survey dive_bag --out survey
  uw-perception survey dive.mkv --model runs/first/best.safetensors --out survey
"""

from __future__ import annotations

import argparse
from pathlib import Path

from uw_perception.cli import arguments as shared
from uw_perception.cli.terminal import counted, progress
from uw_perception.core.defaults import MIN_FRAMES


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_source(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new folder for the results")
    shared.add_overwrite(parser)
    parser.add_argument(
        "--min-frames",
        type=shared.number(int, 1, 10**6),
        help=f"a track seen in fewer frames is a flicker "
        f"(default: {MIN_FRAMES}, or as many as last half a second if fewer)",
    )
    parser.add_argument(
        "--position-topic", metavar="TOPIC", help="the NavSatFix or Odometry topic, in a bag that has several"
    )
    shared.add_detection(parser)


def run(arguments: argparse.Namespace) -> None:
    from uw_perception.survey import survey

    source, detector = shared.load_source(arguments), shared.load_detector(arguments)
    options = shared.given(arguments, "merge", "min_frames", "position_topic", "overwrite")
    with progress(None, source.count) as bar:
        result = survey(source, arguments.out, detector=detector, on_frame=bar.update, **options)
    seen = {name: count for name, count in result.counts.items() if count.individuals}
    print(f"{source.name}: {counted(result.frames, 'frame')}")
    print(f"  {'class':<20}{'individuals':>12}{'MaxN':>6}" if seen else "  No individuals were found.")
    for name, count in seen.items():
        print(f"  {name:<20}{count.individuals:>12}{count.max_n:>6}")
    print(f"Check the counts in {result.report}")
