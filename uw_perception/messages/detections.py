"""`Detections` to and from vision_msgs.

Messages are built from rosbags' plain classes, for the node too: rclpy's take several times longer to construct.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from uw_perception.core.detections import Detections
from uw_perception.messages.layouts import LABEL_INFO, typestore


def _pose(x: float, y: float, z: float) -> Any:
    types = typestore().types
    upright = types["geometry_msgs/msg/Quaternion"](0.0, 0.0, 0.0, 1.0)
    return types["geometry_msgs/msg/Pose"](types["geometry_msgs/msg/Point"](x, y, z), upright)


def _array(kind: str, detections: Detections, boxes: Iterable[Any], poses: Iterable[Any], header: Any) -> Any:
    types, unknown = typestore().types, np.zeros(36)
    hypothesis, result, detection, array = (
        types[f"vision_msgs/msg/{name}"]
        for name in ("ObjectHypothesis", "ObjectHypothesisWithPose", kind, f"{kind}Array")
    )
    with_covariance = types["geometry_msgs/msg/PoseWithCovariance"]
    rows = zip(detections, detections.ids, boxes, poses, strict=True)
    items = [
        detection(header, [result(hypothesis(label, score), with_covariance(pose, unknown))], box, track)
        for (_, score, label), track, box, pose in rows
    ]
    return array(header, items)


def detections_message(detections: Detections, header: Any) -> Any:
    """A `Detection2DArray`. `header` may be rclpy's or rosbags'."""
    point, pose, box = (typestore().types[f"vision_msgs/msg/{name}"] for name in ("Point2D", "Pose2D", "BoundingBox2D"))
    boxes = (
        box(pose(point((x1 + x2) / 2, (y1 + y2) / 2), 0.0), x2 - x1, y2 - y1)
        for x1, y1, x2, y2 in detections.xyxy.tolist()
    )
    return _array("Detection2D", detections, boxes, [_pose(0.0, 0.0, 0.0)] * len(detections), header)


def detections_3d_message(detections: Detections, header: Any) -> Any:
    """A `Detection3DArray` of located boxes. One view gives no thickness, so that is 0."""
    centres, sizes = detections.data["position"], detections.data["size"]
    box, vector = (typestore().types[name] for name in ("vision_msgs/msg/BoundingBox3D", "geometry_msgs/msg/Vector3"))
    poses = [_pose(*centre) for centre in centres.tolist()]
    boxes = (box(pose, vector(width, height, 0.0)) for pose, (width, height) in zip(poses, sizes.tolist(), strict=True))
    return _array("Detection3D", detections, boxes, poses, header)


def label_info_message(names: Sequence[str], threshold: float, header: Any) -> Any:
    """A `LabelInfo` with the classes and the confidence threshold."""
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
