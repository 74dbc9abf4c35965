"""Faults of time and of frame size change no count."""

import av
import cv2
import numpy as np
import pytest
from support import table
from video_streams import PERIOD, START, number_of, numbered

from uw_perception import open_source
from uw_perception.evaluation import evaluate
from uw_perception.imaging.annotation import annotate
from uw_perception.imaging.codecs import encode_jpeg
from uw_perception.labelling import extract
from uw_perception.messages.images import compressed_message
from uw_perception.messages.layouts import make_header
from uw_perception.outputs.bag import bag_file
from uw_perception.outputs.writers import write_detections
from uw_perception.sources.synthetic import SyntheticDive
from uw_perception.survey import survey

FRAME, SECOND = np.arange(60), 10**9
TRUE = START + FRAME * PERIOD
HOUR_ON = TRUE + (FRAME >= 30) * 3600 * SECOND


@pytest.fixture(scope="module")
def images():
    dive = SyntheticDive(120, (640, 360), seed=5)
    return [dive.image(2 * index) for index in FRAME]


@pytest.fixture
def counted(detector, tmp_path):
    def run(source):
        result = survey(source, tmp_path / "survey", detector=detector, overwrite=True)
        return {name: (count.individuals, count.max_n) for name, count in result.counts.items()}, result.notes

    return run


def write_bag(path, images, stamps, recorded):
    with bag_file(path) as add:
        for image, stamp, time_ns in zip(images, stamps.tolist(), recorded.tolist(), strict=True):
            add("/camera/image_raw", time_ns, compressed_message(encode_jpeg(image), make_header(stamp, "camera")))
    return path


def write_video(path, images, first_second=0, aspect=None):
    """Lossless, so that where it is cut changes no pixel."""
    with av.open(str(path), "w") as container:
        options = {"preset": "ultrafast", "qp": "0", "g": "10"} | ({"x264-params": f"sar={aspect}"} if aspect else {})
        stream = container.add_stream("libx264", 30, options=options)
        stream.codec_context.height, stream.codec_context.width = images[0].shape[:2]
        for index, image in enumerate(images):
            frame = av.VideoFrame.from_ndarray(image, "bgr24")
            frame.pts = 30 * first_second + index
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def joined(folder, images, starts):
    half = len(images) // 2
    parts = [
        write_video(folder / "part.ts", images[at : at + half], start).read_bytes()
        for at, start in zip((0, half), starts, strict=True)
    ]
    (folder / "joined.ts").write_bytes(b"".join(parts))
    return folder / "joined.ts"


@pytest.mark.parametrize(
    ("stamps", "recorded", "cause"),
    [
        (0 * TRUE, TRUE, "59 missing or zero"),
        (TRUE[FRAME // 2 * 2], TRUE, "30 repeated"),
        (np.where(FRAME % 10 == 9, TRUE - PERIOD - 7_000_000, TRUE), TRUE, "6 out of order"),
        (TRUE + np.random.default_rng(0).integers(-PERIOD, PERIOD, 60), TRUE, "out of order"),
        (HOUR_ON, TRUE, "1 at a step of the clock"),
        (2 * TRUE - HOUR_ON, TRUE, "1 at a step of the clock"),
        (2 * TRUE - HOUR_ON, 2 * TRUE - HOUR_ON, "1 at a step of the clock"),
        (HOUR_ON, HOUR_ON, ""),
    ],
)
def test_a_bag_s_stamps_change_no_count(counted, images, tmp_path, stamps, recorded, cause):
    expected, notes = counted(write_bag(tmp_path / "control.mcap", images, TRUE, TRUE))
    assert sum(individuals for individuals, _ in expected.values()) > 5 and not notes
    counts, notes = counted(write_bag(tmp_path / "faulty.mcap", images, stamps, recorded))
    assert counts == expected and cause in " ".join(notes)
    kept = {int(row["frame"]): float(row["time"]) for row in table(tmp_path / "survey/detections.csv")}
    assert list(kept.values()) == pytest.approx(stamps[list(kept)] / SECOND, abs=1e-5)


def test_a_changed_frame_size_changes_no_count(counted, images, tmp_path):
    larger = [cv2.resize(image, (1920, 1080), interpolation=cv2.INTER_NEAREST) for image in images[30:]]
    changed = joined(tmp_path, images[:30] + larger, (0, 1))
    assert counted(changed)[0] == counted(write_video(tmp_path / "control.mkv", images))[0]


@pytest.mark.parametrize("starts", [(0, 0), (30, 0), (0, 2), (0, 600)])
def test_joined_files_count_as_one(counted, images, tmp_path, starts):
    assert counted(joined(tmp_path, images, starts))[0] == counted(write_video(tmp_path / "control.mkv", images))[0]


@pytest.mark.parametrize("starts", [(0, 0), (30, 0), (0, 600)])
def test_a_frame_of_joined_files_is_the_one_that_it_names(detector, tmp_path, starts):
    path = joined(tmp_path, [numbered(number) for number in range(200)], starts)
    source = open_source(path)
    assert (np.diff([frame.stamp_ns for frame in source]) > 0).all()
    assert [number_of(frame.load(None).pixels) for frame in source.fetch([70, 99, 100, 199])] == [70, 99, 100, 199]
    for image in extract(path, tmp_path / "out", count=6, detector=detector).images:
        assert number_of(cv2.imread(str(image))) == int(image.stem.split("_")[1])


def test_a_video_that_starts_late_is_not_cut_short(tmp_path):
    source = open_source(write_video(tmp_path / "late.mkv", [numbered(number) for number in range(60)], 3600))
    assert [frame.stamp_ns for frame in source][::30] == [0, SECOND] and not source.notes


def test_frames_seconds_apart_are_counted(counted, detector, tmp_path):
    dive, stamps = SyntheticDive(600, (640, 360), seed=5), START + np.arange(4) * 5 * SECOND
    bag = write_bag(tmp_path / "sparse.mcap", [dive.image(index) for index in range(0, 600, 150)], stamps, stamps)
    seen = [detector(frame.load(None)) for frame in open_source(bag)]
    sure = np.array([np.bincount(one.class_ids[one.scores >= 0.5], minlength=4) for one in seen])
    assert list(counted(bag)[0].values()) == list(zip(sure.sum(0), sure.max(0), strict=True)) and sure.sum() > 10


def test_a_fixed_time_lapse_counts_each_animal_once(counted, images, tmp_path):
    stamps = START + np.arange(8) * 60 * SECOND
    counts, _ = counted(write_bag(tmp_path / "fixed.mcap", images[:1] * 8, stamps, stamps))
    assert all(individuals == max_n for individuals, max_n in counts.values()) and max(counts.values())[0] > 0


def test_pixels_that_are_not_square_are_seen_in_their_true_shape(detector, images, tmp_path):
    squeezed = [cv2.resize(images[0], (480, 360), interpolation=cv2.INTER_AREA)] * 2
    source = open_source(write_video(tmp_path / "dv.mp4", squeezed, aspect="4/3"))
    picture = next(iter(source)).load(None)
    assert (picture.pixels.shape, picture.size_wh) == ((360, 640, 3), (480, 360))
    found, as_square = detector(picture), detector(picture.pixels)
    assert len(found) > 2
    np.testing.assert_allclose(found.xyxy, as_square.xyxy * [0.75, 1, 0.75, 1], atol=0.01)
    np.testing.assert_array_equal(annotate(picture, found), as_square.draw(picture.pixels))
    write_detections(source, tmp_path / "annotated.mp4", detector)
    assert next(iter(open_source(tmp_path / "annotated.mp4"))).load(None).size_wh == (640, 360)
    task = extract(source, tmp_path / "task", count=1, detector=detector)
    assert cv2.imread(str(task.images[0])).shape == (360, 640, 3)
    assert evaluate(source, labels=task.annotations).models[0].map50 > 0.99
