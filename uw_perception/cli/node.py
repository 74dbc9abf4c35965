"""Run the detector node; the same as `ros2 run uw_perception detector`.

Parameters and remappings follow --ros-args, as for any ROS node:

  uw-perception node --ros-args -p model:=yolov8-mu -p image_topics:=/front/image_raw
"""

from __future__ import annotations

import argparse
import itertools
import sys

from uw_perception.cli.terminal import stop_on_signals
from uw_perception.core.defaults import FAULT_STATUS
from uw_perception.ros.settings import PARAMETERS, refuse_misspellings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [--ros-args -p NAME:=VALUE ...]"
    rows = (f"  {name:<19}{parameter.help}" for name, parameter in PARAMETERS.items())
    parser.epilog = "parameters:\n" + "\n".join(rows)


def run(arguments: argparse.Namespace) -> int:
    stopping = stop_on_signals()
    if not arguments.from_ros:  # a launch file's SetParameter gives every node the same -p
        pairs = itertools.pairwise(arguments.ros_arguments)
        refuse_misspellings([rule.split(":=")[0] for flag, rule in pairs if flag in ("-p", "--param") and ":=" in rule])

    from uw_perception.ros.node.detector_node import run_node

    try:
        return run_node(arguments.ros_arguments, stopping)
    except OSError as error:  # such as a full disk, which is no mistake in the configuration
        print(f"error: {error}", file=sys.stderr)
        return FAULT_STATUS
