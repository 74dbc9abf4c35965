"""Pick the frames most worth labelling, and write them with model-labelled boxes for CVAT.

It prefers frames on which the model is unsure, that are sharp, and that differ from each other. Keep the file names:
they let the corrected labels go into `train`, and into `evaluate` against the original recording.

  uw-perception extract dive_bag --count 200 --out to_label
"""

from __future__ import annotations

import argparse
from pathlib import Path

from uw_perception.cli import arguments as shared
from uw_perception.cli.terminal import counted, progress
from uw_perception.core.defaults import EXTRACT_COUNT


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_source(parser)
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="a new folder for the frames")
    parser.add_argument(
        "-n",
        "--count",
        type=shared.number(int, 1, 5000),
        default=EXTRACT_COUNT,
        help=f"how many frames, at most (default: {EXTRACT_COUNT})",
    )
    shared.add_overwrite(parser)
    shared.add_detection(parser)


def run(arguments: argparse.Namespace) -> None:
    from uw_perception.labelling.workflow import IMAGES, extract

    source, detector = shared.load_source(arguments), shared.load_detector(arguments)
    options = shared.given(arguments, "count", "merge", "overwrite")
    with progress(None, source.count) as bar:
        result = extract(source, arguments.out, detector=detector, on_frame=bar.update, **options)
    images, labels = arguments.out / IMAGES, ", ".join(result.class_names)
    ending = "; any others are blurred or nearly the same." if len(result.images) < arguments.count else "."
    print(f"{source.name}: wrote {counted(len(result.images), 'frame')}{ending}")
    print(f"In CVAT, make a task of the images in {images} with the labels {labels}.")
    print(f"Then upload the model-labelled boxes, {result.annotations}, as COCO 1.0 and correct them.")
