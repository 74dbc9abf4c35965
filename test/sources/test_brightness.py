"""16-bit streams keep a steady brightness."""

import cv2
import numpy as np
import pytest

from uw_perception import open_source
from uw_perception.imaging.white_level import SteadyWhite, to_8_bits
from uw_perception.messages.images import compressed_message
from uw_perception.messages.layouts import IMAGE, make_header, typestore
from uw_perception.outputs.bag import bag_file

SCENE = np.random.default_rng(0).integers(100, 900, (48, 64), np.uint16)


def with_glint(level):
    samples = SCENE.copy()
    samples[5:8, 5:8] = level
    return samples


STREAMS = {
    "hovering": [with_glint(level) for level in [1000, 1030, 1020, 1100] * 5],
    "a lamp": [with_glint(level) for level in [900] * 5 + [4095] * 10 + [900] * 5],
    "a lamp at first": [with_glint(level) for level in [4095] * 5 + [900] * 15],
    "dawn": [(SCENE * 1.02**step).astype(np.uint16) for step in range(70)],
}


def write(folder, form, frames):
    if form == "files":
        for index, samples in enumerate(frames):
            cv2.imwrite(str(folder / f"{index}.tif"), samples)
        return folder
    with bag_file(folder / "a.mcap") as add:
        for stamp, samples in enumerate(frames, 1):
            header = make_header(stamp, "camera")
            raw = typestore().types[IMAGE](header, 48, 64, "mono16", 0, 128, samples.view(np.uint8).ravel())
            png = compressed_message(cv2.imencode(".png", samples)[1].tobytes(), header)
            add("/image", stamp, raw if form == "raw" else png)
    return folder / "a.mcap"


@pytest.mark.parametrize("form", ["raw", "png", "files"])
@pytest.mark.parametrize("stream", STREAMS)
def test_brightness_is_steady_and_the_same_at_every_reading(tmp_path, form, stream):
    source = open_source(write(tmp_path, form, STREAMS[stream]))
    pictures = [frame.load(None).pixels for frame in source]
    means = np.mean(pictures, (1, 2, 3))
    assert np.abs(means[1:] / means[:-1] - 1).max() < 0.03 and 25 < means.min() <= means.max() < 150
    np.testing.assert_array_equal([frame.load(None).pixels for frame in list(source)[::-1]], pictures[::-1])


def test_another_bit_depth_is_followed_at_once():
    white, picture = SteadyWhite(), (SCENE // 4).astype(np.uint8)
    for bits in (16, 12, 16, 10, 12):
        samples = np.rint(picture * ((2**bits - 1) / 255)).astype(np.uint16)
        np.testing.assert_array_equal(to_8_bits(samples, white), picture)
