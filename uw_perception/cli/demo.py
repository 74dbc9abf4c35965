"""Play footage into the real node over ROS, and keep the annotated pictures that it publishes.

Without SOURCE it plays a synthetic dive, which shows the system at work but says nothing about accuracy.
The demo stays on this computer, in a ROS domain of its own.

  uw-perception demo
  uw-perception demo dive.mp4 --model yolov8-mu
"""

from __future__ import annotations

import argparse
import collections
import itertools
import statistics
import time
from pathlib import Path
from typing import Any

from uw_perception.cli import arguments as shared
from uw_perception.cli.terminal import counted, progress, tally
from uw_perception.ros.dds import go_private

_PICTURES = {"annotated_size": 1280, "annotated_rate": 3.0}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_source(parser, nargs="?", default="synthetic")
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("uw_demo"),
        metavar="DIR",
        help="the folder for the pictures, which replace an earlier demo's (default: uw_demo)",
    )
    parser.add_argument(
        "--frames", type=shared.number(int, 1, 10**6), default=300, help="the most frames to play (default: 300)"
    )
    shared.add_overwrite(parser, "the default for this command")
    shared.add_detection(parser)


def run(arguments: argparse.Namespace) -> None:
    go_private()

    from uw_perception.imaging.codecs import encode_jpeg
    from uw_perception.messages.images import decode_message
    from uw_perception.ros.tools.harness import node_harness
    from uw_perception.ros.tools.replay import paced
    from uw_perception.system.outputs import ResultSet

    source, out = shared.load_source(arguments), arguments.out
    prefix = "synthetic_demo" if arguments.source == "synthetic" else "demo"
    results = ResultSet("demo", (f"{prefix}_{'[0-9]' * 4}.jpg",))
    saved: list[Path] = []

    def save(message: Any) -> None:
        saved.append(output.path / f"{prefix}_{len(saved):04d}.jpg")
        saved[-1].write_bytes(encode_jpeg(decode_message(message).pixels))

    parameters = shared.detector_options(arguments) | shared.given(arguments, "model", "merge") | _PICTURES
    print(f"Playing {source.name} into the node.", flush=True)
    with (
        results.output(out, source.inputs, overwrite=True) as output,
        node_harness(parameters | {"tracking": source.timed}, compressed=False, on_annotated=save) as harness,
    ):
        messages = harness.player.messages(source, itertools.islice(source, arguments.frames))
        frames = output.until_stopped(paced(harness.after_warm_up(messages), None))
        stamps = [
            harness.send(message)
            for _, (message, _) in progress(frames, min(source.count or arguments.frames, arguments.frames))
        ]
        if not output.partial:
            harness.wait_for(stamps[-1])
            time.sleep(0.3)  # the annotated picture follows the detections
    counts = collections.Counter(label for _, detections in harness.replies.values() for label in detections.labels)
    latency = statistics.median([seconds for seconds, _ in harness.replies.values()] or [float("nan")])
    print(f"The node answered {len(harness.replies)} of {len(stamps)} frames in a median of {latency * 1000:.1f} ms.")
    print(f"{source.name}: {tally(counts)}.\nWrote {counted(len(saved), 'annotated picture')} to {out}")
