"""Show the detector's small JPEG previews in rviz2, on the topside computer."""

from launch import LaunchDescription

from uw_perception.ros.launch_files.actions import launch_description
from uw_perception.ros.launch_files.plans import VIEW_ARGUMENTS, view_programs


def generate_launch_description() -> LaunchDescription:
    return launch_description(__file__, VIEW_ARGUMENTS, view_programs)
