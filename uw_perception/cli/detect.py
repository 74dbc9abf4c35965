"""Detect in recorded footage and write the results. ROS is not needed.

The ending of --out chooses the format:

  .json    a COCO file with scored annotations
  .csv     one row a detection
  .mcap    a bag with the frames and their Detection2DArray; a bag's topics are kept
  .mp4     annotated video
  .jpg     one annotated picture; also .png
  none     a folder of annotated pictures

  uw-perception detect dive.mkv --out dive.csv
  uw-perception detect my_bag --topic /down/image_raw --model yolov8-mu --out annotated.mp4
"""

from __future__ import annotations

import argparse
import time
from pathlib import Path

from uw_perception.cli import arguments as shared
from uw_perception.cli.terminal import counted, progress, tally


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_source(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="PATH", help="where to write")
    shared.add_overwrite(parser)
    shared.add_detection(parser)


def run(arguments: argparse.Namespace) -> None:
    from uw_perception.outputs.writers import write_detections

    source, detector = shared.load_source(arguments), shared.load_detector(arguments)
    started = time.perf_counter()
    with progress(None, source.count) as bar:
        frames, counts = write_detections(
            source, arguments.out, detector, merge=arguments.merge, overwrite=arguments.overwrite, on_frame=bar.update
        )
    seconds = time.perf_counter() - started
    print(f"{source.name}: {counted(frames, 'frame')} in {seconds:.1f} s, {tally(counts)}. Wrote {arguments.out}")
