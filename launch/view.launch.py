"""Show the detector's small JPEG previews in rviz2, on the topside computer."""

from __future__ import annotations

from launch import LaunchContext, LaunchDescription
from launch.actions import DeclareLaunchArgument, OpaqueFunction
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node

from uw_perception.launching import camera_topics, check_command_line, given_parameters, write_rviz_config
from uw_perception.messages.topics import DECODED_PREVIEW

ARGUMENTS = {
    "image_topics": ("", "As given to the detector; these topics themselves are never subscribed to"),
    "output_namespaces": ("", "As given to the detector"),
    "params_file": ("", "As given to the detector"),
    "namespace": ("", "As given to the detector"),
    "fixed_frame": ("camera", "rviz2's fixed frame"),
    "rviz": ("true", "Start rviz2, rather than only decoding"),
}


def _nodes(context: LaunchContext) -> list[Node]:
    check_command_line(context.argv)
    texts = {name: LaunchConfiguration(name).perform(context) for name in ARGUMENTS}
    _, outputs = camera_topics(given_parameters(texts), texts["params_file"], texts["namespace"])
    common = {"namespace": texts["namespace"] or None, "output": "screen"}
    nodes = [Node(package="uw_perception", executable="view", arguments=outputs, **common)]
    if texts["rviz"].lower() in ("true", "1"):
        config = write_rviz_config(outputs, DECODED_PREVIEW, texts["fixed_frame"])
        nodes.insert(0, Node(package="rviz2", executable="rviz2", arguments=["-d", config], **common))
    return nodes


def generate_launch_description() -> LaunchDescription:
    declared = [
        DeclareLaunchArgument(name, default_value=default, description=text)
        for name, (default, text) in ARGUMENTS.items()
    ]
    return LaunchDescription([*declared, OpaqueFunction(function=_nodes)])
