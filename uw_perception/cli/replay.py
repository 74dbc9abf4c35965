"""Publish recorded footage as a ROS camera.

Playing starts once something subscribes. A topic that already has a publisher is refused, which takes three
seconds to find out, and playing stops if one appears: recorded frames must not mix with a live camera's.
A bag's frames keep their frame_id, and its calibration, ranges, depth images and tf are played beside them.

  uw-perception replay dive.mkv --loop
  uw-perception replay photos/ --rate 2 --to /front/image_raw/compressed
"""

from __future__ import annotations

import argparse

from uw_perception.cli import arguments as shared
from uw_perception.cli.terminal import progress
from uw_perception.core.defaults import DEFAULT_TOPIC


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_source(parser)
    parser.add_argument(
        "--to",
        metavar="TOPIC",
        help=f"the topic to publish, as JPEG if it ends in /compressed "
        f"(default: {DEFAULT_TOPIC}, or --topic if SOURCE is no bag)",
    )
    parser.add_argument(
        "--rate", type=shared.number(float, 0.01, 1000), help="frames a second (default: as recorded; 10 for images)"
    )
    parser.add_argument("--loop", action="store_true", help="start again at the end")
    parser.add_argument(
        "--clock", action="store_true", help="keep the recorded stamps and publish /clock, for use_sim_time"
    )
    parser.add_argument("--no-wait", action="store_true", help="start without a subscriber")


def run(arguments: argparse.Namespace) -> None:
    from uw_perception.ros.tools.replay import replay

    source = shared.load_source(arguments)
    topic = arguments.to or (None if hasattr(source, "bag") else arguments.topic) or DEFAULT_TOPIC
    with progress(None, None if arguments.loop else source.count) as bar:
        replay(
            source,
            topic,
            rate=arguments.rate,
            loop=arguments.loop,
            clock=arguments.clock,
            wait=not arguments.no_wait,
            ros_arguments=arguments.ros_arguments,
            on_frame=bar.update,
        )
        frames = bar.n
    print(f"Played {frames} frames of {source.name} on {topic}.")
