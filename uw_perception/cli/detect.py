"""Detect in recorded footage and write the results. ROS is not needed.

The ending of --out chooses the format:

  .json    a COCO file with scored annotations
  .csv     one row a detection
  .mcap    a bag with the frames and their Detection2DArray
  .mp4     annotated video
  .jpg     one annotated picture; also .png
  none     a folder of annotated pictures

  uw-perception detect dive.mkv --out dive.csv
  uw-perception detect my_bag --topic /down/image_raw --model yolov8-mu --out annotated.mp4
"""

from __future__ import annotations

import argparse
import collections
import time

from uw_perception.cli import arguments as shared
from uw_perception.cli import destinations
from uw_perception.cli.terminal import counted, progress, tally
from uw_perception.core.defaults import THRESHOLDS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_source(parser)
    parser.add_argument("--out", type=destinations.out_path, required=True, metavar="PATH", help="where to write")
    destinations.add_overwrite(parser)
    shared.add_model(parser)
    shared.add_node_options(parser, *THRESHOLDS)


def run(arguments: argparse.Namespace) -> None:
    from uw_perception.outputs.writers import open_writer
    from uw_perception.pipeline.batches import detect_source

    destinations.require_free(arguments.out, arguments.source, overwrite=arguments.overwrite)
    source = shared.load_source(arguments)
    detector = shared.load_detector(arguments)
    counts: collections.Counter[str] = collections.Counter()
    frames, started = 0, time.perf_counter()
    with open_writer(arguments.out, detector.class_names) as write:
        for frame, picture, detections in progress(detect_source(detector, source), source.count):
            write(frame, picture, detections)
            counts.update(detections.labels)
            frames += 1
    seconds = time.perf_counter() - started
    print(f"{source.name}: {counted(frames, 'frame')} in {seconds:.1f} s, {tally(counts)}. Wrote {arguments.out}")
