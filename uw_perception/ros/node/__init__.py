"""The detector node."""

from uw_perception.ros import require_ros

require_ros()
