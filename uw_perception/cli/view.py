"""Decode the node's JPEG previews for rviz2, on the topside computer. view.launch.py starts both.

NAMESPACE/detections/image/compressed becomes NAMESPACE/detections/preview.

  uw-perception view /front /down
"""

from __future__ import annotations

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "namespaces",
        nargs="*",
        default=["camera"],
        metavar="NAMESPACE",
        help="where a camera's outputs are (default: camera)",
    )


def run(arguments: argparse.Namespace) -> None:
    from uw_perception.ros.tools.viewer import view

    view(arguments.namespaces, arguments.ros_arguments)
