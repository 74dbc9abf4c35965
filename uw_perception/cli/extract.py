"""Pick the frames most worth labelling, and write them with model-labelled boxes for CVAT.

It prefers frames on which the model is unsure, that are sharp, and that differ from each other. Keep the file names:
they let the corrected labels go into `train`, and into `evaluate` against the original recording.

  uw-perception extract dive_bag --count 200 --out to_label
"""

from __future__ import annotations

import argparse

from uw_perception.cli import arguments as shared
from uw_perception.cli import destinations
from uw_perception.cli.terminal import counted, progress
from uw_perception.core.defaults import THRESHOLDS
from uw_perception.core.errors import ConfigError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_source(parser)
    parser.add_argument(
        "--out", type=destinations.out_folder, required=True, metavar="DIR", help="a new folder for the frames"
    )
    parser.add_argument(
        "-n", "--count", type=shared.number(int, 1, 5000), default=100, help="how many frames, at most (default: 100)"
    )
    shared.add_model(parser)
    shared.add_node_options(parser, *THRESHOLDS)


def run(arguments: argparse.Namespace) -> None:
    from uw_perception.labelling.cvat import ANNOTATIONS, IMAGES, write_task
    from uw_perception.labelling.frame_selection import UNCERTAIN_CONFIDENCE, FrameSelector
    from uw_perception.pipeline.batches import detect_source

    if destinations.is_occupied(arguments.out):
        raise ConfigError(f"{arguments.out} is not empty, and may hold corrected labels. Choose another --out.")
    source, detector = shared.load_source(arguments), shared.load_detector(arguments)
    detector.set_thresholds(confidence=min(arguments.confidence, UNCERTAIN_CONFIDENCE))
    selector = FrameSelector(arguments.count)
    for frame, picture, found in progress(detect_source(detector, source), source.count):
        selector.add(frame, picture, found)
    picks = selector.picks()
    task = write_task(arguments.out, source, picks, model=detector.model.name, confidence=arguments.confidence)
    written = len(list(progress(task, len(picks), "Writing")))
    print(
        f"{source.name}: wrote {counted(written, 'frame')}"
        + ("; any others are blurred or nearly the same." if written < arguments.count else ".")
    )
    print(
        f"In CVAT, make a task of the images in {arguments.out / IMAGES} "
        f"with the labels {', '.join(detector.class_names)}."
    )
    print(f"Then upload the model-labelled boxes, {arguments.out / ANNOTATIONS}, as COCO 1.0 and correct them.")
