"""gscam's job: decode a BlueROV2's stream with GStreamer, and publish it raw. It needs PyGObject.

python -m benchmarks.gstreamer_bridge PORT TOPIC
"""

from __future__ import annotations

import struct
import sys
import time

from sensor_msgs.msg import Image

from uw_perception.ros.tools.harness import camera_node

PIPELINE = (
    "udpsrc address=127.0.0.1 port={} buffer-size=4194304 ! application/x-rtp,payload=96 ! rtph264depay ! h264parse "
    "! avdec_h264 ! videoconvert ! video/x-raw,format=RGB ! appsink name=sink sync=false"
)


def main() -> None:
    sys.path.append("/usr/lib/python3/dist-packages")  # Debian's and Ubuntu's python3-gi
    import gi

    gi.require_version("Gst", "1.0")
    from gi.repository import Gst

    Gst.init(None)
    pipeline = Gst.parse_launch(PIPELINE.format(sys.argv[1]))
    pipeline.set_state(Gst.State.PLAYING)
    with camera_node("bridge") as node:
        publisher = node.create_publisher(Image, sys.argv[2], 1)
        while sample := pipeline.get_by_name("sink").emit("pull-sample"):
            stamp, shape = divmod(time.time_ns(), 10**9), sample.get_caps().get_structure(0)
            width, height, pixels = shape.get_value("width"), shape.get_value("height"), sample.get_buffer()
            # The message is laid out here, as rclpy's own would copy the frame more often than gscam's C++ does.
            fields = (*stamp, 1, height, width, 5, b"rgb8", 3 * width, pixels.get_size())
            publisher.publish(b"\0\1\0\0" + struct.pack("<iII4xIII8sII", *fields) + pixels.extract_dup(0, fields[-1]))


if __name__ == "__main__":
    main()
