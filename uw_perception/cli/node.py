"""Run the detector node; the same as `ros2 run uw_perception detector`.

Parameters and remappings follow --ros-args, as for any ROS node:

  uw-perception node --ros-args -p model:=yolov8-mu -p image_topics:=/front/image_raw
"""

from __future__ import annotations

import argparse

from uw_perception.node_parameters import PARAMETERS


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [--ros-args -p NAME:=VALUE ...]"
    rows = (f"  {name:<19}{parameter.help}" for name, parameter in PARAMETERS.items())
    parser.epilog = "parameters:\n" + "\n".join(rows)


def run(arguments: argparse.Namespace) -> int:
    from uw_perception.ros.running import run_node

    return run_node(arguments.ros_arguments)
