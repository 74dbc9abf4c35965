"""Compressed video, as packets and as bags of them."""

from fractions import Fraction

import av
import numpy as np

from uw_perception.messages import layouts
from uw_perception.outputs.bag import bag_file

START = 1_700_000_000 * 10**9
PERIOD = 10**9 // 30
_ENCODERS = {"h264": ("libx264", "x264-params"), "hevc": ("libx265", "x265-params")}


def encode(images, codec="h264", *, gop=10, b_frames=0, repeat_headers=True):
    """Each packet's frame number and bytes, in the order of decoding."""
    name, key = _ENCODERS[codec]
    context = av.CodecContext.create(name, "w")
    context.height, context.width = images[0].shape[:2]
    context.pix_fmt, context.time_base, context.framerate = "yuv420p", Fraction(1, 30), Fraction(30)
    settings = f"keyint={gop}:min-keyint={gop}:scenecut=0:bframes={b_frames}:b-adapt=0:open-gop=0"
    settings += f":repeat-headers={int(repeat_headers)}" + ":log-level=none" * (codec == "hevc")
    context.options = {"preset": "superfast", "crf": "16", key: settings}
    if not repeat_headers:
        context.flags |= av.codec.context.Flags.global_header
    packets = []
    for number, image in enumerate(images):
        frame = av.VideoFrame.from_ndarray(image, "bgr24")
        frame.pts = number
        packets += context.encode(frame)
    headers = [] if repeat_headers else [(0, bytes(context.extradata))]
    return headers + [(packet.pts, bytes(packet)) for packet in packets + context.encode()]


def numbered(number, size_wh=(160, 96)):
    """A picture whose number, below 256, survives compression."""
    bits = np.unpackbits(np.array([number], np.uint8)) * 200 + 20
    row = np.repeat(bits, size_wh[0] // 8).astype(np.uint8)
    return np.ascontiguousarray(np.broadcast_to(row[None, :, None], (size_wh[1], size_wh[0], 3)))


def number_of(pixels):
    return int(np.packbits(pixels.reshape(len(pixels), 8, -1).mean((0, 2)) > 120)[0])


def packet_message(type_name, text, data, stamp, frame_id="front_optical"):
    kind, header = layouts.typestore().types[type_name], layouts.make_header(stamp, frame_id)
    data = np.frombuffer(data, np.uint8)
    if type_name == layouts.FFMPEG_PACKET:
        return kind(header, 0, 0, text, 0, 0, False, data)
    return (
        kind(header, text, data) if type_name == layouts.COMPRESSED_IMAGE else kind(header.stamp, frame_id, data, text)
    )


def write_video_bag(path, packets, type_name=layouts.FOXGLOVE_VIDEO, text="h264", topic="/front/video"):
    with bag_file(path) as add:
        for order, (number, data) in enumerate(packets):
            add(topic, START + order * PERIOD, packet_message(type_name, text, data, START + number * PERIOD))
    return path
