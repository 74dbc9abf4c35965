"""Topic names that follow from a camera's."""

from __future__ import annotations

import itertools
import posixpath
import re
from collections.abc import Sequence

from uw_perception.core.defaults import DEFAULT_TOPIC
from uw_perception.core.errors import ConfigError

DETECTIONS = "detections"
ANNOTATED = "detections/image"
PREVIEW = "detections/image/compressed"
DECODED_PREVIEW = "detections/preview"
DETECTIONS_3D = "detections_3d"
MARKERS = "detections/markers"
LABEL_INFO = "label_info"
CAMERA_INFO = "camera_info"
VIDEO = "video"


def beside(namespace: str, name: str) -> str:
    """`name` in a namespace that may be relative; `.` is the node's own."""
    return posixpath.normpath(posixpath.join(namespace, name))


def without_transport(topic: str) -> str:
    """An image topic without the ending that image_transport adds for a compressed form."""
    return re.sub(r"/(compressed|ffmpeg|foxglove)$", "", topic)


def camera_namespace(topic: str) -> str:
    """The namespace of a camera's topic.

    `/front/image_raw` and `/front/image_raw/compressed` give `/front`; `/image` gives `/`, and `image` `.`.
    """
    return posixpath.dirname(without_transport(topic)) or "."


def camera_topics(image_topics: Sequence[str], streams: int, chosen: Sequence[str]) -> list[str]:
    """A topic for each camera: `image_topics`, and then `camera/video`, `camera2/video` and so on for the streams.

    Streams take the place of the default topic, unless the `chosen` output namespaces have an entry for it too.
    """
    unused = streams and tuple(image_topics) == (DEFAULT_TOPIC,) and len(chosen) != streams + 1
    given = [] if unused else list(image_topics)
    taken = {camera_namespace(topic).strip("/") for topic in given}
    names = (f"camera{number if number > 1 else ''}" for number in itertools.count(1))
    return given + [beside(name, VIDEO) for name in itertools.islice((n for n in names if n not in taken), streams)]


def output_namespaces(image_topics: Sequence[str], chosen: Sequence[str]) -> list[str]:
    """Where each camera's outputs go."""
    if not image_topics:
        raise ConfigError("image_topics is empty. Name at least one camera, there or in video_urls.")
    if chosen and len(chosen) != len(image_topics):
        raise ConfigError(
            f"output_namespaces has {len(chosen)} entries for {len(image_topics)} cameras. Give one each."
        )
    namespaces = [posixpath.normpath(name) for name in chosen] or [camera_namespace(topic) for topic in image_topics]
    for index, (topic, namespace) in enumerate(zip(image_topics, namespaces, strict=True)):
        if (first := namespaces.index(namespace)) != index:
            raise ConfigError(
                f"{image_topics[first]} and {topic} would both publish {beside(namespace, DETECTIONS)}. "
                "Give each camera its own entry in output_namespaces."
            )
        if topic.removesuffix("/compressed").endswith(f"/{ANNOTATED}"):
            raise ConfigError(
                f"{topic} is the detector's own annotated output. Set image_topics to the camera's topic."
            )
    return namespaces
