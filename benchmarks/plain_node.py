"""The usual way to write a detector node: Ultralytics' `predict`, with its defaults, in the image callback."""

from __future__ import annotations

import sys
from typing import Any

import cv2
import numpy as np
import rclpy
from sensor_msgs.msg import CompressedImage, Image
from ultralytics import YOLO
from vision_msgs.msg import Detection2D, Detection2DArray, ObjectHypothesisWithPose


def main(weights: str, topic: str, device: str) -> None:
    rclpy.init()
    model, node = YOLO(weights), rclpy.create_node("plain_detector")
    publisher = node.create_publisher(Detection2DArray, f"{topic.partition('/image_raw')[0]}/detections", 10)
    compressed = topic.endswith("/compressed")

    def on_image(message: Any) -> None:
        data = np.frombuffer(message.data, np.uint8)
        image = cv2.imdecode(data, cv2.IMREAD_COLOR) if compressed else data.reshape(message.height, message.width, 3)
        answer = Detection2DArray(header=message.header)
        for x1, y1, x2, y2, score, class_id in model.predict(image, device=device, verbose=False)[
            0
        ].boxes.data.tolist():
            detection, result = Detection2D(header=message.header), ObjectHypothesisWithPose()
            result.hypothesis.class_id, result.hypothesis.score = model.names[int(class_id)], score
            detection.results, box = [result], detection.bbox
            box.center.position.x = (x1 + x2) / 2
            box.center.position.y = (y1 + y2) / 2
            box.size_x = x2 - x1
            box.size_y = y2 - y1
            answer.detections.append(detection)
        publisher.publish(answer)

    node.create_subscription(CompressedImage if compressed else Image, topic, on_image, 1)
    rclpy.spin(node)


if __name__ == "__main__":
    main(*sys.argv[1:4])
