"""Turn a labelled dataset into an MCAP bag with ground truth, which `ros2 bag play` can replay.

The bag has /camera/image_raw/compressed (or /camera/image_raw) and /camera/ground_truth, with equal stamps.
A dataset gives its valid split unless --split says otherwise.

  uw-perception make-bag dataset/ valid_bag
  uw-perception make-bag dataset/data.yaml camera_bag --frame-size 1920x1080 --rate 30
"""

from __future__ import annotations

import argparse
from pathlib import Path

from uw_perception.cli import arguments as shared
from uw_perception.cli.terminal import counted, progress


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_source(parser)
    parser.add_argument(
        "out",
        type=Path,
        metavar="OUT",
        help="the new bag: a folder, or a bare file if it ends in .mcap",
    )
    shared.add_overwrite(parser)
    shared.add_labels(parser)
    parser.add_argument(
        "--frame-size", type=shared.frame_size, metavar="WxH", help="stretch every frame and its boxes to this size"
    )
    parser.add_argument("--raw", action="store_true", help="write bgr8 images instead of JPEG")
    parser.add_argument(
        "--rate",
        type=shared.number(float, 0.01, 1000),
        help="frames a second (default: 10 for images, else as recorded)",
    )


def run(arguments: argparse.Namespace) -> None:
    from uw_perception.datasets.discovery import label_inputs, open_ground_truth
    from uw_perception.outputs.bag import write_labelled_bag

    source = shared.load_source(arguments, preferred_split="valid")
    truth = open_ground_truth(source, arguments.labels, topic=arguments.truth_topic, match=arguments.match)
    with progress(None, source.count) as bar:
        frames, labelled = write_labelled_bag(
            truth,
            arguments.out,
            label_inputs(source, arguments.labels),
            compressed=not arguments.raw,
            size_wh=arguments.frame_size,
            rate=arguments.rate,
            overwrite=arguments.overwrite,
            on_frame=bar.update,
        )
    print(f"Wrote {counted(frames, 'frame')} of {source.name}, {labelled} with ground truth, to {arguments.out}")
