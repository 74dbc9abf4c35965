"""H.264 and H.265 in bags."""

import re

import numpy as np
import pytest
from video_streams import PERIOD, START, encode, number_of, numbered, packet_message, write_video_bag

from uw_perception import UwPerceptionError, open_source
from uw_perception.imaging.video_decoder import VideoDecoder, VideoPacket
from uw_perception.messages.images import image_message
from uw_perception.messages.layouts import COMPRESSED_IMAGE, FFMPEG_PACKET, FOXGLOVE_VIDEO, make_header
from uw_perception.outputs.bag import bag_file

IMAGES = [numbered(number) for number in range(35)]


def shown(source):
    return [number_of(frame.load(None).pixels) for frame in source]


@pytest.mark.parametrize("b_frames", [0, 2])
@pytest.mark.parametrize(
    ("type_name", "text", "codec"),
    [
        (FOXGLOVE_VIDEO, "h264", "h264"),
        (FOXGLOVE_VIDEO, "h265", "hevc"),
        (FFMPEG_PACKET, "libx264", "h264"),
        (FFMPEG_PACKET, "hevc_nvenc", "hevc"),
        (FFMPEG_PACKET, "h264;yuv420p;bgr8;bgr8", "h264"),
        (COMPRESSED_IMAGE, "H264", "h264"),
        (COMPRESSED_IMAGE, "hevc", "hevc"),
    ],
)
def test_every_frame_has_its_own_stamp(tmp_path, type_name, text, codec, b_frames):
    source = open_source(
        write_video_bag(tmp_path / "a.mcap", encode(IMAGES, codec, b_frames=b_frames), type_name, text)
    )
    frames = list(source)
    assert shown(frames) == [frame.index for frame in frames] == list(range(35)) and not source.notes
    assert [frame.stamp_ns for frame in frames] == [frame.time_ns for frame in frames]
    assert [frame.stamp_ns for frame in frames] == [START + number * PERIOD for number in range(35)]
    assert {frame.frame_id for frame in frames} == {"front_optical"}
    assert shown(source.fetch([3, 27])) == [3, 27]


@pytest.mark.parametrize("codec", ["h264", "hevc"])
@pytest.mark.parametrize("repeat_headers", [True, False])
def test_a_recording_that_joins_in_mid_stream_starts_at_its_first_key_frame(tmp_path, codec, repeat_headers):
    packets = encode(IMAGES, codec, repeat_headers=repeat_headers)
    packets = packets[4:] if repeat_headers else packets[:1] + packets[5:]
    source = open_source(write_video_bag(tmp_path / "a.mcap", packets, text=codec))
    assert shown(source) == list(range(10, 35))
    assert source.notes == ["6 packets on /front/video came before a key frame, and could not be decoded."]


def test_the_size_and_the_codec_may_change():
    larger = [numbered(number, (320, 192)) for number in range(10, 20)]
    parts = [("h264", IMAGES[:10]), ("h264", larger), ("hevc", IMAGES[20:30])]
    decoder = VideoDecoder(parallel=True)
    decoded = [
        one
        for codec, images in parts
        for _, data in encode(images, codec)
        for _, one in decoder.decode(VideoPacket(codec, data), None)
    ]
    pictures = [one.load() for one in decoded + [one for _, one in decoder.finish()]]
    assert [number_of(picture.pixels) for picture in pictures] == list(range(30))
    assert [picture.size_wh[0] for picture in pictures] == [160] * 10 + [320] * 10 + [160] * 10


def test_units_may_follow_their_lengths_as_in_mp4(tmp_path):
    def with_lengths(data):
        return b"".join(len(unit).to_bytes(4, "big") + unit for unit in re.split(rb"\0{2,3}\x01", data)[1:])

    packets = [(number, with_lengths(data)) for number, data in encode(IMAGES)]
    assert shown(open_source(write_video_bag(tmp_path / "a.mcap", packets))) == list(range(35))


def test_video_without_a_key_frame_is_refused_with_the_cause(tmp_path):
    with pytest.raises(UwPerceptionError, match="no key frame"):
        list(open_source(write_video_bag(tmp_path / "a.mcap", encode(IMAGES)[1:9])))


@pytest.mark.parametrize("codec", ["h264", "hevc"])
@pytest.mark.parametrize("seed", range(5))
def test_any_damage_ends_at_the_next_key_frame(codec, seed):
    rng, decoder, got = np.random.default_rng(seed), VideoDecoder(parallel=False), {}
    for number, data in encode(IMAGES, codec):
        if number < 20 and rng.random() < 0.4:
            data = data[: rng.integers(len(data))] + rng.bytes(rng.integers(30))
        got |= dict(decoder.decode(VideoPacket(codec, data), number))
    got |= dict(decoder.finish())
    assert [number_of(got[number].load().pixels) for number in range(20, 35)] == list(range(20, 35))


@pytest.mark.parametrize("order", [range(30, -1, -1), sorted(range(31), key=str)])
def test_pictures_that_a_script_wrote_out_of_order_are_sorted_but_video_is_not(tmp_path, order):
    with bag_file(tmp_path / "a.mcap") as add:
        for number in order:
            add("/image", START + number * PERIOD, image_message(IMAGES[number], make_header(START + number, "")))
        for number, data in encode(IMAGES, b_frames=2):
            add("/video", START + number * PERIOD, packet_message(FOXGLOVE_VIDEO, "h264", data, START + number))
    assert shown(open_source(tmp_path / "a.mcap", topic="/image")) == list(range(31))
    assert shown(open_source(tmp_path / "a.mcap", topic="/video")) == list(range(35))
