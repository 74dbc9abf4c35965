import contextlib
import pickle
import struct
import subprocess
import sys
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from support import raw_image

from uw_perception.core.errors import FrameError
from uw_perception.messages.images import decode_message

BGR = np.random.default_rng(0).integers(0, 256, (6, 5, 3), np.uint8)
BGRA = np.dstack([BGR, np.full((6, 5), 9, np.uint8)])
ORANGE = np.full((8, 12, 3), (30, 110, 220), np.uint8)
COLOUR = {"bgr8": BGR, "rgb8": BGR[..., ::-1], "bgra8": BGRA, "rgba8": BGRA[..., [2, 1, 0, 3]]}


def pixels(message, long_side=None):
    return decode_message(message, long_side).pixels


def compressed(image, suffix=".jpg", text="jpeg"):
    return SimpleNamespace(format=text, data=cv2.imencode(suffix, image)[1].tobytes())


def mosaic(image, pattern):
    result = np.zeros(image.shape[:2], image.dtype)
    for place, letter in enumerate(pattern):
        result[place // 2 :: 2, place % 2 :: 2] = image[place // 2 :: 2, place % 2 :: 2, "bgr".index(letter)]
    return result


@pytest.mark.parametrize("padding", [0, 1, 7])
@pytest.mark.parametrize("encoding", COLOUR)
def test_colour_encodings_give_the_same_pixels(encoding, padding):
    np.testing.assert_array_equal(pixels(raw_image(COLOUR[encoding], encoding, padding=padding)), BGR)
    for big_endian in (False, True):
        deep = raw_image(
            COLOUR[encoding] * np.uint16(257), encoding.replace("8", "16"), padding=padding, big_endian=big_endian
        )
        np.testing.assert_array_equal(pixels(deep), BGR)


def test_generic_encodings_are_bgr():
    np.testing.assert_array_equal(pixels(raw_image(BGR, "8UC3")), BGR)
    np.testing.assert_array_equal(pixels(raw_image(BGR * np.uint16(257), "16UC3")), BGR)


@pytest.mark.parametrize("big_endian", [False, True])
@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_mono_of_any_depth(bits, big_endian):
    grey = BGR[..., 0]
    samples = grey if bits == 8 else grey.astype(np.uint16) << (bits - 8)
    decoded = pixels(raw_image(samples, "mono8" if bits == 8 else "mono16", big_endian=big_endian))
    np.testing.assert_allclose(decoded, np.dstack([grey] * 3), atol=1)


@pytest.mark.parametrize("pattern", ["rggb", "bggr", "gbrg", "grbg"])
def test_bayer_keeps_red_red(pattern):
    np.testing.assert_array_equal(pixels(raw_image(mosaic(ORANGE, pattern), f"bayer_{pattern}8", padding=3)), ORANGE)
    np.testing.assert_array_equal(
        pixels(raw_image(mosaic(ORANGE * np.uint16(257), pattern), f"bayer_{pattern}16")), ORANGE
    )
    np.testing.assert_array_equal(
        pixels(compressed(mosaic(ORANGE, pattern), ".png", f"bayer_{pattern}8; png compressed ")), ORANGE
    )


@pytest.mark.parametrize("padding", [0, 4])
@pytest.mark.parametrize("encoding", ["yuv422", "uyvy", "yuv422_yuy2", "yuyv", "nv12", "nv21", "nv24"])
def test_yuv(encoding, padding):
    y, u, v = cv2.cvtColor(ORANGE, cv2.COLOR_BGR2YUV_I420).ravel()[[0, 96, 120]].tolist()
    pad = [0] * padding
    if encoding == "nv24":
        rows, step = ([y] * 12 + pad) * 8 + ([u, v] * 12 + pad * 2) * 8, 12
    elif encoding.startswith("nv"):
        rows, step = ([y] * 12 + pad) * 8 + (([u, v] if encoding == "nv12" else [v, u]) * 6 + pad) * 4, 12
    else:
        rows, step = (([u, y, v, y] if encoding in ("yuv422", "uyvy") else [y, u, y, v]) * 6 + pad) * 8, 24
    np.testing.assert_allclose(
        pixels(raw_image(ORANGE, encoding, data=bytes(rows), step=step + padding)), ORANGE, atol=2
    )


@pytest.mark.parametrize("text", ["jpeg", "", "rgb8; jpeg compressed bgr8", "bayer_rggb8; jpeg compressed bgr8"])
def test_jpeg_formats(text):
    np.testing.assert_allclose(pixels(compressed(ORANGE, text=text)), ORANGE, atol=3)


def test_12_bits_in_a_16_bit_png():
    grey = BGR[..., 0]
    np.testing.assert_allclose(
        pixels(compressed(grey.astype(np.uint16) * 16, ".png", "mono16; png compressed "))[..., 1], grey, atol=1
    )


def test_a_large_jpeg_is_decoded_small_but_boxes_are_in_source_pixels(detector, dive):
    from support import matched_share

    message = compressed(cv2.resize(dive.image(0), (1921, 1081)))
    small = decode_message(message, 640)
    assert (small.pixels.shape, small.size_wh) == ((541, 961, 3), (1921, 1081))
    assert matched_share([detector(pixels(message))], [detector(small)], above=0.5) == 1


def giant_jpeg():
    data = bytearray(compressed(ORANGE).data)
    struct.pack_into(">HH", data, data.index(b"\xff\xc0") + 5, 60000, 60000)
    return SimpleNamespace(format="jpeg", data=bytes(data))


NOISE = np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (raw_image(BGR, "bgr8", data=b"abc"), "buffer has 3 bytes"),
        (raw_image(BGR, "bgr8", width=0), "0×6"),
        (raw_image(BGR, "bgr8", step=4), "step is 4"),
        (raw_image(BGR, "bgr8", width=60000, height=60000), "60000×60000"),
        (raw_image(BGR, "cmyk"), "'cmyk' is unknown"),
        (raw_image(BGR, "16UC1"), "depth"),
        (raw_image(BGR, "32FC1"), "depth"),
        (raw_image(BGR, "yuyv"), "even width"),
        (SimpleNamespace(format="16UC1; compressedDepth png", data=b""), "depth"),
        (SimpleNamespace(format="jpeg", data=b""), "not a JPEG"),
        (SimpleNamespace(format="jpeg", data=compressed(NOISE).data[:2000]), "cut short"),
        (giant_jpeg(), "limit"),
    ],
)
def test_bad_frames_name_their_fault(message, cause):
    with pytest.raises(FrameError, match=cause):
        decode_message(message)


def test_any_header_gives_a_picture_or_a_frame_error():
    rng, decoded = np.random.default_rng(0), 0
    encodings = ["bgr8", "rgba16", "mono16", "bayer_grbg8", "bayer_rggb16", "uyvy", "nv12", "nv24"]
    for _ in range(4000):
        width, height, step = rng.integers(0, [7, 7, 40]).tolist()
        message = raw_image(
            BGR, str(rng.choice(encodings)), width=width, height=height, step=step, data=rng.bytes(rng.integers(200))
        )
        with contextlib.suppress(FrameError):
            image = pixels(message)
            assert (image.shape, image.dtype) == ((height, width, 3), np.uint8)
            decoded += 1
    assert decoded > 500


ORACLE = """
import pickle, sys
from cv_bridge import CvBridge
from sensor_msgs.msg import Image
convert = lambda fields: CvBridge().imgmsg_to_cv2(Image(**fields), "bgr8").tobytes()
pickle.dump([convert(fields) for fields in pickle.load(sys.stdin.buffer)], sys.stdout.buffer)
"""


def test_results_agree_with_cv_bridge():
    rng = np.random.default_rng(1)
    channels = {
        "bgr": 3,
        "rgb": 3,
        "bgra": 4,
        "rgba": 4,
        "mono": 1,
        **{f"bayer_{p}": 1 for p in ("rggb", "bggr", "gbrg", "grbg")},
    }
    messages = [raw_image(rng.integers(0, 256, (8, 12, 2), np.uint8), "yuv422")]
    for family, count in channels.items():
        messages.append(raw_image(rng.integers(0, 256, (8, 12, count), np.uint8), f"{family}8"))
        messages.append(raw_image(rng.integers(0, 65536, (8, 12, count), np.uint16), f"{family}16"))
    # ROS's own cv_bridge, or Debian's under the system Python, which must not see this environment's messages.
    for python, environment in [(sys.executable, None), ("/usr/bin/python3", {})]:
        with contextlib.suppress(FileNotFoundError):
            if (
                subprocess.run(
                    [python, "-c", "import cv_bridge.boost.cv_bridge_boost"], env=environment, capture_output=True
                ).returncode
                == 0
            ):
                break
    else:
        pytest.skip("cv_bridge is not installed")
    request = pickle.dumps([vars(message) for message in messages])
    replies = pickle.loads(
        subprocess.run(
            [python, "-c", ORACLE], input=request, env=environment, stdout=subprocess.PIPE, check=True
        ).stdout
    )
    for message, reply in zip(messages, replies, strict=True):
        expected = np.frombuffer(reply, np.uint8).reshape(8, 12, 3)
        np.testing.assert_allclose(
            pixels(message), expected, atol=int("16" in message.encoding), err_msg=message.encoding
        )
