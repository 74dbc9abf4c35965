"""Live streams, as FFmpeg sends them, over loopback."""

import contextlib
import socket

import numpy as np
import pytest
from stream_servers import HOST, RtspServer, Sender, datagrams, endless, free_port, packetize, sdp
from support import wait_until
from video_streams import encode, number_of, numbered

from uw_perception.core.errors import ConfigError
from uw_perception.imaging.video_decoder import VideoDecoder, VideoPacket
from uw_perception.sources.live.address import StreamAddress
from uw_perception.sources.live.rtp import RtpDepacketizer
from uw_perception.sources.live.stream import LiveStream

NOISE = np.random.default_rng(0).integers(0, 30, (30, 96, 160, 3), np.uint8)  # so that frames need several datagrams
IMAGES = [numbered(number) + NOISE[number] for number in range(30)]


class Viewer:
    def __init__(self):
        self.decoder, self.pictures = VideoDecoder(parallel=False), []

    def __call__(self, event):
        if event is None:
            self.decoder.restart()
        else:
            self.pictures += [frame.load().pixels for _, frame in self.decoder.decode(event, None)]

    @property
    def numbers(self):
        return [number_of(pixels) for pixels in self.pictures]


def received(timed_datagrams):
    rtp, viewer, now = RtpDepacketizer(), Viewer(), 0
    for now, data in timed_datagrams:
        for event in rtp.add(data, now):
            viewer(event)
    for event in rtp.flush(now + 1):
        viewer(event)
    return rtp, viewer


def timed(frames, start=0):
    return [(start + number / 30, data) for number, frame in enumerate(frames) for data in frame]


@pytest.fixture(scope="module", params=["h264", "hevc"])
def codec(request):
    return request.param


@pytest.fixture(scope="module")
def frames(codec):
    return datagrams(IMAGES, codec, seq="65500", payload_type="107")


def test_each_frame_is_whole_at_its_last_datagram(frames, codec):
    rtp, viewer, direct = RtpDepacketizer(), Viewer(), Viewer()
    for frame, (_, data) in zip(frames, encode(IMAGES, codec), strict=True):
        events = [list(rtp.add(datagram, 0)) for datagram in frame]
        assert [len(one) for one in events] == [0] * (len(frame) - 1) + [1] and len(frame) > 1
        viewer(events[-1][0])
        direct(VideoPacket(codec, data))
    assert viewer.numbers == list(range(30)) and rtp.codec == codec
    np.testing.assert_array_equal(viewer.pictures, direct.pictures)


@pytest.mark.parametrize("seed", range(5))
def test_datagrams_may_be_swapped_repeated_padded_and_extended(frames, seed):
    rng, sent = np.random.default_rng(seed), timed(frames)

    def dressed(data):
        extension = b"\xbe\xde\x00\x01" + bytes(4)
        return bytes([data[0] | 0x31]) + data[1:12] + bytes(4) + extension + data[12:] + b"\0\0\3"

    sent += [one for one in sent if rng.random() < 0.1]
    order = sorted(sent[1:], key=lambda one: one[0] + 0.01 * rng.random())
    rtp, viewer = received([sent[0], *((now, dressed(data) if rng.random() < 0.5 else data) for now, data in order)])
    np.testing.assert_array_equal(viewer.pictures, received(timed(frames))[1].pictures)
    assert rtp.lost == 0


@pytest.mark.parametrize("seed", range(5))
def test_loss_is_counted_and_ends_at_the_next_key_frame(frames, seed):
    rng, sent = np.random.default_rng(seed), timed(frames)
    kept = [(now, data) for now, data in sent if not 0.1 < now < 0.65 or rng.random() > 0.1]
    rtp, viewer = received(kept)
    assert rtp.lost == len(sent) - len(kept) > 0
    np.testing.assert_array_equal(viewer.pictures[-10:], received(sent)[1].pictures[-10:])


def test_after_an_outage_no_stale_picture_is_shown(frames):
    sent = [one for one in timed(frames) if not 0.08 < one[0] < 0.48]
    assert received(sent)[1].numbers == [0, 1, 2, *range(20, 30)]


def test_a_second_sender_is_ignored_until_the_first_stops(frames):
    other = datagrams([numbered(number, (320, 192)) for number in range(100, 130)])
    rtp, viewer = received(sorted(timed(frames) + timed(other, 0.66), key=lambda one: one[0]))
    assert viewer.numbers == [*range(30), *range(110, 130)] and rtp.ignored > 0


@pytest.mark.parametrize("seed", range(10))
def test_garbage_does_no_lasting_harm(frames, seed):
    rng = np.random.default_rng(seed)

    def spoilt(data):
        changed = np.frombuffer(data, np.uint8)[: rng.choice([1, 12, 13, 14, 15, 2000])].copy()
        changed[rng.integers(min(len(changed), 16), size=2)] = rng.integers(256, size=2)
        return changed.tobytes()

    sent = [(now, spoilt(data) if rng.random() < 0.5 else data) for now, data in timed(frames)]
    assert received(sent + timed(datagrams(IMAGES), 2))[1].numbers[-20:] == list(range(10, 30))


@contextlib.contextmanager
def watching(url):
    viewer = Viewer()
    with contextlib.closing(LiveStream(StreamAddress.parse(str(url)), viewer)) as stream:
        yield stream, viewer


def sees_a_run(viewer):
    viewer.pictures.clear()
    wait_until(lambda: bytes(range(10, 30)) in bytes(viewer.numbers), 60)


def test_a_port_says_what_it_waits_for_and_takes_no_other(frames):
    port = free_port()
    with socket.socket(type=socket.SOCK_DGRAM) as pilot:
        pilot.bind((HOST, port))
        with watching(f"udp://{HOST}:{port}") as (stream, viewer):
            wait_until(lambda: "Another program" in stream.waiting_for)
            pilot.close()
            wait_until(lambda: "Nothing arrives" in stream.waiting_for)
            with Sender(port, iter(lambda: [b"telemetry of some kind"], None)):
                wait_until(lambda: "neither RTP" in stream.waiting_for)
            with Sender(port, endless(frames[1:10])):
                wait_until(lambda: "parameter sets" in stream.waiting_for)
            with Sender(port, endless(frames)), socket.socket(type=socket.SOCK_DGRAM) as second_camera:
                sees_a_run(viewer)
                second_camera.bind((HOST, port + 1))
                assert not stream.waiting_for


def test_mpeg_ts_on_a_port():
    port = free_port()
    frames = datagrams(IMAGES * 20, container_format="mpegts")
    with watching(f"udp://{HOST}:{port}") as (_, viewer), Sender(port, frames):
        sees_a_run(viewer)


def test_an_sdp_file_and_a_sender_that_starts_again(tmp_path, codec):
    port, path = free_port(), tmp_path / "camera.sdp"
    with watching(path) as (stream, viewer):
        wait_until(lambda: "does not exist" in stream.waiting_for)
        path.write_text(sdp(port, {"h264": "H264", "hevc": "H265"}[codec]))
        for sequence in ("20000", "10"):
            with Sender(port, endless(datagrams(IMAGES, codec, seq=sequence))):
                sees_a_run(viewer)


def test_an_sdp_file_may_describe_motion_jpeg(tmp_path):
    import cv2

    port, path = free_port(), tmp_path / "camera.sdp"
    path.write_text(sdp(port, "JPEG", 26))
    frames = packetize([cv2.imencode(".jpg", image)[1].tobytes() for image in IMAGES], "mjpeg", (160, 96))
    with watching(path) as (_, viewer), Sender(port, endless(frames)):
        sees_a_run(viewer)


def test_a_device_s_raw_frames_are_converted():
    grey = np.dstack([numbered(77)[..., 0], np.full((96, 160), 128, np.uint8)])
    viewer = Viewer()
    viewer(VideoPacket("rawvideo", grey.tobytes(), (160, 96, "yuyv422")))
    assert viewer.numbers == [77]


def test_rtsp_reconnects_and_never_shows_the_password():
    port, frames = free_port(socket.SOCK_STREAM), datagrams(IMAGES)
    with watching(f"rtsp://pilot:s%2Fcret@{HOST}:{port}/front?token=hush") as (stream, viewer):
        wait_until(lambda: "refused" in stream.waiting_for)
        with RtspServer(port, frames, "pilot:other"):
            said = wait_until(lambda: "401" in (text := stream.waiting_for) and text)
        assert f"rtsp://***@{HOST}:{port}/front?token=***" in said and "cret" not in said + repr(stream.address)
        for _ in range(2):
            with RtspServer(port, frames, "pilot:s/cret"):
                sees_a_run(viewer)


def test_nothing_is_opened_but_what_was_named(tmp_path):
    named, other = free_port(socket.SOCK_STREAM), free_port(socket.SOCK_STREAM)
    playlist = tmp_path / "playlist.sdp"
    playlist.write_text(f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nhttp://{HOST}:{other}/a.ts\n#EXT-X-ENDLIST\n")
    with RtspServer(other, []) as elsewhere, RtspServer(named, [], redirect=f"rtsp://{HOST}:{other}/a"):
        with watching(f"rtsp://{HOST}:{named}/a") as (stream, _):
            wait_until(lambda: "redirects" in stream.waiting_for)
        with watching(playlist) as (stream, _):
            wait_until(lambda: stream.waiting_for.startswith("Waiting"))
    assert elsewhere.connections == 0


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("udp://0.0.0.0:5600", ("udp", "0.0.0.0", 5600)),
        ("udp265://@:5601", ("udp", "0.0.0.0", 5601)),
        ("RTSP://a:b@c@Camera.local/h264", ("rtsp", "camera.local", 554)),
        ("/dev/video0?video_size=1920x1080&input_format=h264", ("v4l2", "", 0)),
        ("file:///tmp/front.SDP", ("sdp", "", 0)),
    ],
)
def test_addresses(text, expected):
    address = StreamAddress.parse(text)
    assert (address.kind, address.host, address.port) == expected


@pytest.mark.parametrize(
    "text",
    ["rtsp://a:hush/x@camera/", "rtsp://a:12#hush@camera", "rtsp://a:hush", "hush@camera/a", "http://a:hush@camera/",
     "udp://0.0.0.0", "hush.mp4", "concat:hush|b", "/dev/video0?hush=1", "rtsp://a:hush x@camera"],
)  # fmt: skip
def test_a_wrong_address_is_refused_without_being_quoted(text):
    with pytest.raises(ConfigError) as refusal:
        StreamAddress.parse(text)
    assert "hush" not in str(refusal.value)
