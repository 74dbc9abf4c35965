"""Located objects as markers for rviz2, which cannot show vision_msgs."""

from __future__ import annotations

from typing import Any

from builtin_interfaces.msg import Duration
from geometry_msgs.msg import Point, Pose, Vector3
from std_msgs.msg import ColorRGBA
from visualization_msgs.msg import Marker, MarkerArray

from uw_perception.detections import Detections
from uw_perception.drawing import class_colour
from uw_perception.tracking.geometry import Doubles

LIFETIME = Duration(sec=1)
_THICKNESS, _TEXT_HEIGHT = 0.01, 0.04


def marker_array(detections: Detections, centres: Doubles, sizes: Doubles, header: Any) -> MarkerArray:
    """A tile and a name for each object. They replace the last frame's, and expire if no other frame follows."""
    markers = [Marker(header=header, action=Marker.DELETEALL)]
    rows = zip(
        detections.labels, detections.ids, detections.class_ids.tolist(), centres.tolist(), sizes.tolist(), strict=True
    )
    for number, (label, track, class_id, (x, y, z), (width, height)) in enumerate(rows):
        blue, green, red = (level / 255 for level in class_colour(class_id))
        common = {
            "header": header,
            "id": number,
            "lifetime": LIFETIME,
            "color": ColorRGBA(r=red, g=green, b=blue, a=0.8),
        }
        tile, above = (Pose(position=Point(x=x, y=y - rise, z=z)) for rise in (0.0, height / 2 + _TEXT_HEIGHT))
        markers += [
            Marker(ns="objects", type=Marker.CUBE, pose=tile, scale=Vector3(x=width, y=height, z=_THICKNESS), **common),
            Marker(
                ns="names",
                type=Marker.TEXT_VIEW_FACING,
                pose=above,
                scale=Vector3(z=_TEXT_HEIGHT),
                text=f"{label}{track and '#'}{track}",
                **common,
            ),
        ]
    return MarkerArray(markers=markers)
