"""Count the animals in a dive: tracked individuals and MaxN, with a report in which each count can be checked.

DIR gets detections.csv, counts.csv, viame.csv and report.html. Where the bag has a NavSatFix or Odometry topic,
sightings carry the vehicle's position.

  uw-perception survey dive_bag --out survey
  uw-perception survey dive.mkv --model runs/first/best.safetensors --out survey
"""

from __future__ import annotations

import argparse

from uw_perception.cli import arguments as shared
from uw_perception.cli import destinations
from uw_perception.cli.terminal import counted, progress
from uw_perception.core.defaults import THRESHOLDS
from uw_perception.core.errors import ConfigError

MIN_FRAMES = 5


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_source(parser)
    parser.add_argument(
        "--out", type=destinations.out_folder, required=True, metavar="DIR", help="a new folder for the results"
    )
    destinations.add_overwrite(parser)
    parser.add_argument(
        "--min-frames",
        type=shared.number(int, 1, 10**6),
        default=MIN_FRAMES,
        help=f"a track seen in fewer frames is a flicker (default: {MIN_FRAMES})",
    )
    parser.add_argument(
        "--position-topic", metavar="TOPIC", help="the NavSatFix or Odometry topic, in a bag that has several"
    )
    shared.add_model(parser)
    shared.add_node_options(parser, *THRESHOLDS)


def run(arguments: argparse.Namespace) -> None:
    from uw_perception.pipeline.batches import detect_source
    from uw_perception.sources.bags.camera import BagCamera
    from uw_perception.sources.bags.navigation import find_navigation
    from uw_perception.survey.counting import Survey
    from uw_perception.survey.report import SurveyWriter

    destinations.require_free(arguments.out, arguments.source, overwrite=arguments.overwrite)
    source = shared.load_source(arguments)
    if arguments.position_topic and not isinstance(source, BagCamera):
        raise ConfigError(f"--position-topic names a topic, but {source.name} is not a bag.")
    positions = find_navigation(source.bag, arguments.position_topic) if isinstance(source, BagCamera) else None
    detector = shared.load_detector(arguments)
    if not source.timed:
        source.note(
            "The images are taken as consecutive frames. "
            "For unrelated photographs use --min-frames 1, and trust only MaxN."
        )
    arguments.out.mkdir(parents=True, exist_ok=True)
    survey = Survey(detector.class_names, arguments.min_frames, arguments.out)
    for frame, picture, found in progress(detect_source(detector, source), source.count):
        survey.add(frame, picture, found)
    writer = SurveyWriter(survey, source, positions)
    writer.write_tables(arguments.out)
    writer.write_report(arguments.out, f"{detector.model.name} at confidence {arguments.confidence}")
    print(f"{source.name}: {counted(survey.frames, 'frame')}")
    print(f"  {'class':<20}{'individuals':>12}{'MaxN':>6}" if survey.individuals else "  No individuals were found.")
    for name, count in zip(survey.names, writer.counts, strict=True):
        if count.individuals:
            print(f"  {name:<20}{count.individuals:>12}{count.max_n:>6}")
    print(f"Check the counts in {arguments.out / 'report.html'}")
