"""The player, the preview's decoder, and the harness that feeds the node for the demo and for live scoring."""

from uw_perception.ros import require_ros

require_ros()
