"""Topic names that follow from a camera's."""

from __future__ import annotations

from collections.abc import Sequence

from uw_perception.errors import ConfigError

DETECTIONS = "detections"
ANNOTATED = "detections/image"
PREVIEW = "detections/image/compressed"
DECODED_PREVIEW = "detections/preview"
DETECTIONS_3D = "detections_3d"
MARKERS = "detections/markers"
LABEL_INFO = "label_info"
CAMERA_INFO = "camera_info"


def beside(namespace: str, name: str) -> str:
    """`name` in a namespace that may be relative; `.` is the node's own."""
    return name if namespace == "." else f"{namespace.rstrip('/')}/{name}"


def camera_namespace(image_topic: str) -> str:
    """`/front/image_raw` and `/front/image_raw/compressed` give `/front`; `/image` gives an empty string."""
    return image_topic.removesuffix("/compressed").rpartition("/")[0]


def output_namespaces(image_topics: Sequence[str], chosen: Sequence[str]) -> list[str]:
    """Where each camera's outputs go. All names are absolute."""
    if not image_topics:
        raise ConfigError("image_topics is empty. Name at least one camera topic.")
    if chosen and len(chosen) != len(image_topics):
        raise ConfigError(
            f"output_namespaces has {len(chosen)} entries for {len(image_topics)} cameras. Give one each."
        )
    namespaces = [name.rstrip("/") for name in chosen] or [camera_namespace(topic) for topic in image_topics]
    for index, (topic, namespace) in enumerate(zip(image_topics, namespaces, strict=True)):
        if (first := namespaces.index(namespace)) != index:
            raise ConfigError(
                f"{image_topics[first]} and {topic} would both publish {namespace}/{DETECTIONS}. "
                "Give each camera its own entry in output_namespaces."
            )
        if topic.removesuffix("/compressed").endswith(f"/{ANNOTATED}"):
            raise ConfigError(
                f"{topic} is the detector's own annotated output. Set image_topics to the camera's topic."
            )
    return namespaces
