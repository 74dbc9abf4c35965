"""Start the detector, and optionally play a recording into it and show the result in rviz2."""

from __future__ import annotations

import os
from typing import Any

from launch import LaunchContext, LaunchDescription
from launch.actions import DeclareLaunchArgument, OpaqueFunction, Shutdown, TimerAction
from launch.substitutions import LaunchConfiguration
from launch_ros.actions import Node
from launch_ros.parameter_descriptions import ParameterValue

from uw_perception.launching import camera_topics, check_command_line, given_parameters, write_rviz_config
from uw_perception.messages.topics import ANNOTATED
from uw_perception.node_parameters import PARAMETERS
from uw_perception.options import USER_ERROR_STATUS

RESPAWN_SECONDS = 1.0
ARGUMENTS = {
    "params_file": ("", "A YAML file of node parameters; arguments given here override it"),
    "namespace": ("", "The node's namespace, which relative topic names follow"),
    "use_sim_time": ("false", "Follow /clock"),
    "source": ("", "A bag, video or folder to play into the first camera topic, or `synthetic`"),
    "source_topic": ("", "The image topic to play, in a bag that has several"),
    "loop": ("false", "Repeat the source"),
    "rviz": ("false", "Show the annotated images in rviz2"),
    "fixed_frame": ("camera", "rviz2's fixed frame"),
}


def _stop_on_failure(event: Any, context: LaunchContext) -> list[Shutdown]:
    return [Shutdown(reason=f"{event.process_name} failed")] if event.returncode and not context.is_shutdown else []


def _respawning(**options: Any) -> Node:
    """launch's own `respawn` would also restart a node whose configuration is wrong, for ever."""

    def on_exit(event: Any, context: LaunchContext) -> list[Any]:
        if event.returncode in (0, USER_ERROR_STATUS) or context.is_shutdown:
            return _stop_on_failure(event, context)
        return [TimerAction(period=RESPAWN_SECONDS, actions=[_respawning(**options)])]

    return Node(on_exit=on_exit, **options)


def _nodes(context: LaunchContext) -> list[Node]:
    check_command_line(context.argv)
    texts = {name: LaunchConfiguration(name).perform(context) for name in (*ARGUMENTS, *PARAMETERS)}
    sim_time, loop, rviz = (texts[name].lower() in ("true", "1") for name in ("use_sim_time", "loop", "rviz"))
    namespace = texts["namespace"] or None
    given = given_parameters(texts)
    params_file = os.path.expanduser(texts["params_file"])
    topics, outputs = camera_topics(given, params_file, texts["namespace"])
    clock = {"use_sim_time": True} if sim_time else {}
    typed = {name: ParameterValue(value, value_type=type(value)) for name, value in given.items()}
    common = {"package": "uw_perception", "namespace": namespace, "output": "screen"}
    parameters = [*filter(None, [params_file, typed | clock])]
    nodes = [_respawning(executable="detector", name="uw_detector", parameters=parameters, **common)]
    if texts["source"]:
        flags = {"--loop": loop, "--clock": sim_time, f"--topic={texts['source_topic']}": texts["source_topic"]}
        arguments = [texts["source"], "--to", topics[0], *(flag for flag, on in flags.items() if on)]
        nodes.append(Node(executable="replay", arguments=arguments, on_exit=_stop_on_failure, **common))
    if rviz:
        config = write_rviz_config(outputs, ANNOTATED, texts["fixed_frame"])
        nodes.insert(
            0,  # if rviz2 is not installed, launch gives up here, and would orphan what it had started
            Node(
                package="rviz2",
                executable="rviz2",
                namespace=namespace,
                arguments=["-d", config],
                parameters=[{"use_sim_time": sim_time}],
            ),
        )
    return nodes


def generate_launch_description() -> LaunchDescription:
    # A parameter's argument is empty by default, so that it does not override the params file.
    described = {name: ("", f"{p.description} (the node's default: {p.default!r})") for name, p in PARAMETERS.items()}
    declared = [
        DeclareLaunchArgument(name, default_value=default, description=text)
        for name, (default, text) in (described | ARGUMENTS).items()
    ]
    return LaunchDescription([*declared, OpaqueFunction(function=_nodes)])
