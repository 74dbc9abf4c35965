"""`Detections` to and from vision_msgs.

Messages are built from rosbags' plain classes, for the node too: rclpy's take several times longer to construct.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from uw_perception.detections import Detections
from uw_perception.messages.layouts import DETECTIONS, LABEL_INFO, typestore


def detections_message(detections: Detections, header: Any) -> Any:
    """A `Detection2DArray`. `header` may be rclpy's or rosbags'."""
    types = typestore().types
    point, pose, box, hypothesis, result, detection = (
        types[f"vision_msgs/msg/{name}"]
        for name in (
            "Point2D",
            "Pose2D",
            "BoundingBox2D",
            "ObjectHypothesis",
            "ObjectHypothesisWithPose",
            "Detection2D",
        )
    )
    origin = types["geometry_msgs/msg/Pose"](
        types["geometry_msgs/msg/Point"](0.0, 0.0, 0.0), types["geometry_msgs/msg/Quaternion"](0.0, 0.0, 0.0, 1.0)
    )
    no_pose = types["geometry_msgs/msg/PoseWithCovariance"](origin, np.zeros(36))
    items = [
        detection(
            header,
            [result(hypothesis(label, score), no_pose)],
            box(pose(point((x1 + x2) / 2, (y1 + y2) / 2), 0.0), x2 - x1, y2 - y1),
            track,
        )
        for ((x1, y1, x2, y2), score, label), track in zip(detections, detections.ids, strict=True)
    ]
    return types[DETECTIONS](header, items)


def label_info_message(names: Sequence[str], threshold: float, header: Any) -> Any:
    types = typestore().types
    return types[LABEL_INFO](
        header, [types["vision_msgs/msg/VisionClass"](*pair) for pair in enumerate(names)], threshold
    )


def detections_from_message(message: Any) -> Detections:
    """The best hypothesis of each box. The layouts before vision_msgs 4, as in ROS 1 bags, are read too."""
    boxes, scores, labels = [], [], []
    for detection in message.detections:
        if not detection.results:
            continue
        best = max((getattr(result, "hypothesis", result) for result in detection.results), key=lambda h: h.score)
        box = detection.bbox
        centre = getattr(box.center, "position", box.center)
        half_x, half_y = box.size_x / 2, box.size_y / 2
        boxes.append([centre.x - half_x, centre.y - half_y, centre.x + half_x, centre.y + half_y])
        scores.append(best.score)
        labels.append(str(best.class_id if hasattr(best, "class_id") else best.id))
    return Detections.from_labels(boxes, labels, scores)
