"""Start the detector, and optionally play a recording into it and show the result in rviz2."""

from launch import LaunchDescription

from uw_perception.ros.launch_files.actions import launch_description
from uw_perception.ros.launch_files.plans import DETECTOR_ARGUMENTS, PARAMETER_ARGUMENTS, detector_programs


def generate_launch_description() -> LaunchDescription:
    return launch_description(__file__, PARAMETER_ARGUMENTS | DETECTOR_ARGUMENTS, detector_programs)
