import numpy as np
import pytest

from uw_perception import Detections
from uw_perception.core.errors import ConfigError
from uw_perception.messages.detections import detections_from_message, detections_message
from uw_perception.messages.layouts import make_header, serialize, typestore
from uw_perception.messages.topics import output_namespaces


@pytest.mark.parametrize(
    ("name", "digest"),
    [
        ("Detection2DArray", "214274120007f4a683866481336b70310268cfa107aebe9d594a6acf75bda968"),
        ("Detection3DArray", "793f5eab9595ac1c0da07873cc859db42eae51f0ee76056db8562515d830e018"),
        ("LabelInfo", "3d37df4015cdf660cc851c51897f2acd957e1ca6205ba0a99aebffb9406b0783"),
    ],
)
def test_layouts_are_upstreams(name, digest):
    assert typestore().hash_rihs01(f"vision_msgs/msg/{name}") == f"RIHS01_{digest}"


@pytest.mark.parametrize("count", [0, 1, 7, 300])
def test_rclpy_reads_what_we_write(count):
    serialization = pytest.importorskip("rclpy.serialization")
    from vision_msgs.msg import Detection2DArray

    rng = np.random.default_rng(count)
    sent = Detections.of(
        np.sort(rng.random((count, 2, 2)) * 900, 1),
        rng.integers(0, 3, count),
        ["a", "étoile", "sea pen"],
        rng.random(count),
    )
    message = serialization.deserialize_message(
        serialize(detections_message(sent, make_header(5 * 10**9 + 7, "eye"))), Detection2DArray
    )
    assert (message.header.stamp.sec, message.header.stamp.nanosec, message.header.frame_id) == (5, 7, "eye")
    assert all(detection.header == message.header for detection in message.detections)
    assert list(detections_from_message(message)) == list(sent)


def test_outputs_go_beside_the_camera():
    assert output_namespaces(["/a/image_raw", "/b/image_raw/compressed", "/image"], []) == ["/a", "/b", "/"]
    assert output_namespaces(["/a/left", "/a/right"], ["/l", "/r/"]) == ["/l", "/r"]


@pytest.mark.parametrize(
    ("topics", "chosen", "message"),
    [
        ([], [], "empty"),
        (["/a/left", "/a/right"], [], "output_namespaces"),
        (["/a/detections/image"], [], "own annotated"),
        (["/a/x"], ["/l", "/r"], "one each"),
    ],
)
def test_clashing_topics_are_refused(topics, chosen, message):
    with pytest.raises(ConfigError, match=message):
        output_namespaces(topics, chosen)
