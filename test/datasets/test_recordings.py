"""Labels for videos and bags, whose frames have no names."""

from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from label_samples import BOX, IMAGE, NAMES, ROW, boxes, read, write

from uw_perception.core.detections import Detections
from uw_perception.core.errors import SourceError
from uw_perception.datasets.frame_times import FrameTimes, sampled_frames
from uw_perception.labelling import extract
from uw_perception.messages.detections import detections_message
from uw_perception.messages.images import image_message
from uw_perception.messages.layouts import make_header
from uw_perception.outputs.bag import bag_file
from uw_perception.survey import survey

START, STEP = 1_700_000_000 * 10**9, 10**8


def scene(seed):
    return cv2.resize(np.random.default_rng(seed).integers(0, 256, (10, 20, 3), np.uint8), (200, 100))


def video(path, count=12, rate=10, first=0, images=None, aspect=1):
    images = images or [scene(first + index) for index in range(count)]
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate=rate)
        stream.codec_context.height, stream.codec_context.width = images[0].shape[:2]
        stream.codec_context.sample_aspect_ratio = Fraction(aspect)
        for image in images:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(image, "bgr24")))
        container.mux(stream.encode())
    return path


def bag(path, stamps, kept=None, start=START, truth=()):
    """Frame n is recorded at step n. `truth` maps frames to the stamp and the delay of a box whose left edge is n."""
    messages = []
    for index in kept or range(len(stamps)):
        messages.append(
            (start + index * STEP, "/cam/image", image_message(scene(index), make_header(stamps[index], "")))
        )
    for index, (stamp, delay) in dict(truth).items():
        found = Detections.from_labels([[index, 30, 80, 70]], ["étoile"])
        messages.append((start + index * STEP + delay, "/cam/truth", detections_message(found, make_header(stamp, ""))))
    with bag_file(path) as add:
        for time_ns, topic, message in sorted(messages, key=lambda one: one[0]):
            add(topic, time_ns, message)
    return path


def lefts(*arguments, **options):
    """The left edges in each labelled frame."""
    found = boxes(*arguments, **options)
    return {index: [round(box[0]) for box, _ in own] for index, own in enumerate(found) if own is not None}


def labels_for(folder, frames):
    """A label for each `(index, stamp)`, with the index as its left edge."""
    files = {f"frame_{i:06d}_{stamp}.txt": f"1 {(i + 10) / 200} 0.5 0.1 0.1" for i, stamp in frames}
    return write(folder, files | {"classes.txt": NAMES})


def cvat_task(start, stop, step=1, extra=""):
    return (
        f"<task>{extra}<mode>interpolation</mode><start_frame>{start}</start_frame><stop_frame>{stop}</stop_frame>"
        f"<frame_filter>step={step}</frame_filter></task>"
    )


def cvat_track(*shapes, task=0):
    box = '<box frame="{}" xtl="{}" outside="{}" keyframe="{}" ytl="30" xbr="80" ybr="70"/>'
    return f'<track id="0" label="étoile" task_id="{task}">{"".join(box.format(*one) for one in shapes)}</track>'


def cvat_file(folder, meta, body):
    return write(folder, {"annotations.xml": f"<annotations><meta>{meta}</meta>{body}</annotations>"})


@pytest.mark.parametrize(
    ("task", "shapes", "expected"),
    [
        ((3, 4), [], {3: [], 4: []}),
        ((1, 9, 2), [(3, 10, 0, 1), (5, 20, 0, 0), (7, 30, 1, 1)], {1: [], 3: [10], 5: [20], 7: [], 9: []}),
        ((0, 8, 2), [(0, 10, 0, 1), (6, 40, 1, 1), (8, 5, 0, 1)], {0: [10], 2: [20], 4: [30], 6: [], 8: [5]}),
        ((0, 2), [(0, 10, 0, 1), (2, 20, 0, 0)], {0: [10], 2: [20]}),  # frame 1 was deleted
    ],
)
def test_cvat_for_video(tmp_path, task, shapes, expected):
    labels = cvat_file(tmp_path / "labels", cvat_task(*task), cvat_track(*shapes))
    assert lefts(video(tmp_path / "dive.mp4"), labels) == expected
    frames = write(tmp_path / "frames", {f"frame_{number:06d}.PNG": IMAGE for number in expected})
    assert list(lefts(frames, labels).values()) == list(expected.values())


def test_a_cvat_project_numbers_its_videos_together(tmp_path):
    tasks = cvat_task(0, 19, extra="<id>1</id><source>a.mp4</source>") + cvat_task(
        0, 1, extra="<id>2</id><name>b</name>"
    )
    body = cvat_track((0, 10, 0, 1), task=1) + cvat_track((21, 15, 0, 1), task=2)
    labels = cvat_file(tmp_path / "labels", f"<project><tasks>{tasks}</tasks></project>", body)
    assert lefts(video(tmp_path / "b.mp4"), labels) == {0: [], 1: [15]}
    assert "go on to frame 19" in read(video(tmp_path / "a.mp4"), labels)[1]
    with pytest.raises(SourceError, match="labels are of 2 videos"):
        boxes(video(tmp_path / "c.mp4"), labels)


def test_cvat_for_images_of_a_video_that_starts_late(tmp_path):
    labels = cvat_file(tmp_path / "labels", cvat_task(5, 5), '<image id="5" name="frame_000005"/>')
    assert lefts(video(tmp_path / "dive.mp4"), labels) == {5: []}


def test_interpolation_has_a_limit(tmp_path):
    labels = cvat_file(tmp_path / "labels", cvat_task(0, 10**12), cvat_track((0, 1, 0, 1), (10**12, 1, 1, 1)))
    with pytest.raises(SourceError, match="interpolated"):
        boxes(video(tmp_path / "dive.mp4"), labels)


@pytest.mark.parametrize(
    ("header", "rows", "expected"),
    [
        ("", [(0, "", 1), (1, "", 4)], {1: [1], 4: [4]}),
        (
            "# metadata,fps: 10",
            [(0, "", 1), (0, "", 2), (1, "", 4), (1, "", 5)],
            {1: [1], 2: [2], 3: [], 4: [4], 5: [5]},
        ),
        ("# metadata,fps: 4", [(0, "", 1), (1, "", 2)], {3: [1], 5: [2]}),
        ("", [(0, "00:00:00.200000", 1), (1, "00:00:00.600000", 3)], {2: [1], 6: [3]}),
    ],
)
def test_viame_for_a_video(tmp_path, header, rows, expected):
    lines = [f"{track},{when},{frame},{frame},30,80,70,1,-1,étoile,1" for track, when, frame in rows]
    labels = write(tmp_path / "labels", {"dive.csv": "\n".join([header, *lines])})
    assert lefts(video(tmp_path / "dive.mp4"), labels) == expected


def test_viame_for_a_sequence_of_pictures(tmp_path):
    rows = [f"{frame // 3},{frame}.jpg,{frame},20,30,80,70,1,-1,étoile,1" for frame in (1, 2, 4, 5)]
    write(tmp_path, {f"{frame}.jpg": IMAGE for frame in range(7)} | {"tracks.csv": "\n".join(rows)})
    assert boxes(tmp_path) == [None, BOX, BOX, [], BOX, BOX, None]


def test_a_lower_rate_shows_the_first_frame_at_or_after_each_step():
    for own in (Fraction(25), Fraction(30000, 1001), Fraction(60)):
        frames = [FrameTimes(index, 0, round(index / own * 10**9), None) for index in range(3000)]
        assert sampled_frames(frames, round(float(own))) == {index: index for index in range(3000)}
        for rate in (1, 5, 10, 24):
            shown = sampled_frames(frames, rate)
            assert list(shown.values()) == list(range(len(shown)))
            assert all(-0.0021 < index / own - number / rate < 1 / own for index, number in shown.items())


def test_the_surveys_own_file_is_read_only_when_it_is_named(tmp_path, transect, detector):
    dive = video(tmp_path / "dive.mp4", images=[transect.image(index) for index in range(10)])
    survey(dive, tmp_path / "survey", detector=detector)
    with pytest.raises(SourceError, match="model-labelled"):
        boxes(dive, tmp_path / "survey")
    found, notes = read(dive, tmp_path / "survey/viame.csv")
    rows = [line.split(",") for line in (tmp_path / "survey/viame.csv").read_text().splitlines() if line[0] != "#"]
    assert rows and "model-labelled" in notes
    assert [(index, box[0], name) for index, own in enumerate(found) for box, name in own or ()] == [
        (int(row[2]), float(row[3]), row[9]) for row in rows
    ]


STAMPS = {
    "rising": [START + index * STEP for index in range(12)],
    "zero": [0] * 12,
    "frozen": [START] * 12,
    "in pairs": [START + index // 2 * STEP for index in range(12)],
    "restarting": [(index % 6 + 1) * STEP for index in range(12)],
}


@pytest.mark.parametrize("kind", STAMPS)
def test_extracted_labels_fit_their_bag_and_its_copies_and_no_other(tmp_path, detector, kind):
    stamps, whole = STAMPS[kind], bag(tmp_path / "whole", STAMPS[kind])
    names = [image.stem.split("_") for image in extract(whole, tmp_path / "out", count=12, detector=detector).images]
    labels = labels_for(tmp_path / "labels", [(int(index), stamp) for _, index, stamp in names])
    assert lefts(whole, labels) == {index: [index] for index in range(12)}
    for name, kept in {"cut": range(6, 11), "thinned": [1, 2, 5, 9, 10]}.items():
        assert lefts(bag(tmp_path / name, stamps, kept), labels) == dict(enumerate([index] for index in kept))
    other = bag(tmp_path / "other", [stamp + 10**12 * (kind == "rising") for stamp in stamps], start=START + 10**12)
    with pytest.raises(SourceError, match="No label fits"):
        boxes(other, labels)


@pytest.mark.parametrize("kind", STAMPS)
def test_labels_that_hold_a_repeated_stamp_fit_by_their_index(tmp_path, kind):
    labels = labels_for(tmp_path / "labels", [(index, STAMPS[kind][index]) for index in (0, 3, 9, 10)])
    assert lefts(bag(tmp_path / "whole", STAMPS[kind]), labels) == {index: [index] for index in (0, 3, 9, 10)}
    cut = bag(tmp_path / "cut", STAMPS[kind], range(2, 12))
    if kind in ("zero", "frozen"):
        with pytest.raises(SourceError, match="cannot show where it was cut"):
            boxes(cut, labels)
    else:
        assert lefts(cut, labels) == {1: [3], 7: [9], 8: [10]}


def test_labels_fit_a_video_whose_clock_restarts(tmp_path):
    parts = [video(tmp_path / "a.ts", 6), video(tmp_path / "b.ts", 12, first=6)]
    (joined := tmp_path / "joined.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    labels = labels_for(tmp_path / "labels", [(2, 2 * STEP), (8, 2 * STEP), (16, 10 * STEP)])
    assert lefts(joined, labels) == {2: [2], 8: [8], 16: [16]}


def test_labels_of_another_video_are_refused(tmp_path, detector):
    labels = extract(video(tmp_path / "dive.mp4"), tmp_path / "out", count=12, detector=detector).annotations
    labels.write_text(labels.read_text().replace("Model-labelled", "Corrected"))
    assert len(lefts(tmp_path / "dive.mp4", tmp_path / "out")) == 12
    with pytest.raises(SourceError, match="another recording"):
        boxes(video(tmp_path / "other.mp4", first=100), tmp_path / "out")
    with pytest.raises(SourceError, match="Only 2 of 12 labels"):
        boxes(video(tmp_path / "faster.mp4", 30, rate=23), labels)


def test_non_square_pixels_are_labelled_in_their_true_shape(tmp_path, transect, detector):
    squeezed = [cv2.resize(transect.image(index), (320, 360)) for index in range(3)]
    dive = video(tmp_path / "dive.mp4", images=squeezed, aspect=2)
    result = extract(dive, tmp_path / "out", count=1, detector=detector)
    (in_picture,), (in_frame,) = (filter(None, boxes(path, result.annotations)) for path in (tmp_path / "out", dive))
    assert cv2.imread(str(result.images[0])).shape == (360, 640, 3)
    assert np.allclose([box for box, _ in in_picture], np.array([box for box, _ in in_frame]) * [2, 1, 2, 1], atol=0.05)


@pytest.mark.parametrize("delay", [0, -(10**6), 6 * 10**7])
@pytest.mark.parametrize("labelled", [range(12), [1, 2, 8, 11]])
@pytest.mark.parametrize("kind", [*STAMPS, "unstamped truth"])
def test_a_topic_of_ground_truth_joins_whatever_the_stamps(tmp_path, kind, labelled, delay):
    truth = {index: (STAMPS.get(kind, STAMPS["zero"])[index], delay) for index in labelled}
    recording = bag(tmp_path / "bag", STAMPS.get(kind, STAMPS["rising"]), truth=truth)
    assert lefts(recording) == {index: [index] for index in labelled}


def test_a_video_keeps_the_negatives_that_a_data_yaml_lists(tmp_path):
    listed = "\n".join(f"data/images/train/frame_{index:06d}.png" for index in range(3))
    files = {"train.txt": listed, "labels/train/frame_000001.txt": ROW, "data.yaml": "train: train.txt\nnames: [a, b]"}
    assert lefts(video(tmp_path / "dive.mp4"), write(tmp_path / "labels", files)) == {0: [], 1: [20], 2: []}
