"""Video files as sources."""

import struct

import numpy as np
import pytest
from support import write_video

from uw_perception.sources.any_source import open_source


def test_a_video_keeps_its_uneven_times_and_survives_being_cut(tmp_path):
    times = np.cumsum([0, *np.random.default_rng(0).integers(20, 200, 59)]).tolist()
    file = write_video(tmp_path / "dive.mkv", times)
    whole = open_source(file)
    assert [frame.stamp_ns for frame in whole] == [time * 10**6 for time in times] and not whole.notes
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    cut = open_source(file)
    assert 20 < len(list(cut)) < 40 and "cut short" in cut.notes[0]


def test_a_video_with_latin_1_tags_and_a_phone_s_rotation(tmp_path):
    file = write_video(tmp_path / "dive.mp4", [0, 100])
    upright = [np.rot90(frame.load(None).pixels, -1) for frame in open_source(file)]
    content = bytearray(file.read_bytes())
    assert b"VideoHandler" in content
    clockwise = (0, 1 << 16, 0, -1 << 16, 0, 0, 0, 0, 1 << 30)
    struct.pack_into(">9i", content, content.rindex(b"tkhd") + 44, *clockwise)
    file.write_bytes(content.replace(b"VideoHandler", "VidéoHandler".encode("latin-1")))
    np.testing.assert_array_equal([frame.load(None).pixels for frame in open_source(file)], upright)


def test_a_real_video(data):
    source = open_source(data / "video/dolphin.mp4")
    assert len(list(source)) == source.count == 397 and not source.notes


@pytest.mark.parametrize("suffix", [".mkv", ".mp4", ".ts", ".h264"])
def test_fetching_video_frames_equals_reading_them_all(tmp_path, suffix):
    video = open_source(write_video(tmp_path / f"a{suffix}", range(0, 24_000, 40)))
    expected = [one for one in video if one.index in (0, 1, 300, 302, 599)]
    fetched = list(video.fetch({one.index: one.stamp_ns for one in expected}))
    assert [one.name for one in fetched] == [one.name for one in expected]
    np.testing.assert_array_equal(
        [one.load(None).pixels for one in fetched], [one.load(None).pixels for one in expected]
    )
