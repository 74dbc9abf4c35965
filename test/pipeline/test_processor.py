from dataclasses import dataclass

import cv2
import numpy as np
import pytest
from support import command, table, write_yolo

from uw_perception import Detector, FrameProcessor, open_source
from uw_perception.evaluation import evaluate
from uw_perception.imaging.codecs import encode_jpeg
from uw_perception.messages.detections import detections_from_message
from uw_perception.messages.images import compressed_message
from uw_perception.messages.layouts import make_header
from uw_perception.outputs.bag import bag_file
from uw_perception.pipeline.merge import distinct

LOW = 0.002  # a confidence at which the synthetic animals get second boxes


@pytest.fixture(scope="module")
def eager():
    return Detector.load(confidence=LOW)


@pytest.fixture(scope="module")
def bag(tmp_path_factory, dive):
    path = tmp_path_factory.mktemp("bag") / "dive.mcap"
    with bag_file(path) as add:
        for index in range(4):
            stamp, jpeg = 10**9 + index * 10**8, encode_jpeg(cv2.resize(dive.image(3 * index), (1280, 720)))
            add("/camera/image_raw/compressed", stamp, compressed_message(jpeg, make_header(stamp, "camera")))
    return path


def test_merging_is_the_default_and_can_be_turned_off(eager, dive):
    image = dive.image(0)
    found = eager(image)
    assert list(FrameProcessor(eager).process(image, 0)) == list(found[distinct(found)]) != list(found)
    assert list(FrameProcessor(eager, merge=False).process(image, 0)) == list(found)


def test_ids_hold_when_the_frame_size_changes(detector, dive):
    processor = FrameProcessor(detector, first_track_id=50)
    images = [dive.image(0), cv2.resize(dive.image(0), (1920, 1080), interpolation=cv2.INTER_NEAREST)]
    first, larger = (processor.process(image, n * 10**8).track_ids for n, image in enumerate(images))
    assert first.tolist() == larger.tolist() and first.min() == 50


def test_ids_outlast_a_stray_stamp_but_not_a_loop(detector, dive):
    processor, seconds = FrameProcessor(detector), [100, 100.1, 100.093, 0, 100.4, 50, 100.6, 100.7, 100, 100.1]
    ids = [set(processor.process(dive.image(0), round(one * 1e9)).ids) for one in seconds]
    assert [one == ids[0] for one in ids] == [True] * 5 + [False, True, True, False, False]
    assert ids[-1] == ids[-2] and not ids[-1] & ids[0]


@dataclass
class Width:
    long_side: int | None

    def __call__(self, detections, picture, stamp_ns):
        return detections.with_data(width=[picture.pixels.shape[1]] * len(detections))


@pytest.mark.parametrize(("needed", "decoded"), [(0, 640), (700, 1280), (None, 1280)])
def test_frames_are_decoded_as_large_as_any_stage_needs(detector, bag, needed, decoded):
    _, _, detections = next(FrameProcessor(detector, stages=[Width(needed)]).process_source(open_source(bag)))
    assert set(detections.data["width"].tolist()) == {decoded}


@pytest.mark.parametrize("merge", [True, False])
def test_the_node_detect_and_survey_give_the_same_boxes_and_ids(bench, eager, bag, tmp_path, merge):
    from sensor_msgs.msg import CompressedImage
    from vision_msgs.msg import Detection2DArray

    expected = [found for *_, found in FrameProcessor(eager, merge=merge).process_source(open_source(bag))]
    options = ["--confidence", LOW, *["--no-merge"] * (not merge), "--out"]
    command("detect", bag, *options, tmp_path / "out.mcap")
    command("survey", bag, *options, tmp_path / "survey")
    written = open_source(tmp_path / "out.mcap").bag
    offline = [written.message(record) for record in written.records(["/camera/detections"])]

    bench.start_node(confidence=LOW, merge=str(merge).lower(), image_topics="camera/image_raw/compressed")
    camera = bench.node.create_publisher(CompressedImage, "camera/image_raw/compressed", 5)
    live, recorded = bench.listen(Detection2DArray, "camera/detections"), open_source(bag).bag
    bench.status(lambda status: status.get("subscription", "none") != "none")
    bench.spin(1)
    for count, record in enumerate(recorded.records(["/camera/image_raw/compressed"]), 1):
        camera.publish(record.data)
        bench.until(lambda count=count: len(live) == count)

    for messages in (offline, live):
        assert [[one.id for one in message.detections] for message in messages] == [found.ids for found in expected]
        for message, found in zip(messages, expected, strict=True):
            np.testing.assert_allclose(detections_from_message(message).xyxy, found.xyxy, atol=0.05)
    assert [row["class"] for row in table(tmp_path / "survey/detections.csv")] == [
        label for found in expected for label in found.labels
    ]


def test_precision_is_that_of_the_boxes_that_the_node_would_publish(eager, dive, tmp_path):
    source = open_source(write_yolo(tmp_path, dive, range(0, 30, 10)))
    (scores,) = evaluate(source, confidence=LOW).models
    published = sum(len(found) for *_, found in FrameProcessor(eager).process_source(source))
    hits = scores.recall * sum(row.boxes for row in scores.classes.values())
    assert scores.precision == pytest.approx(hits / published)


def test_a_limit_that_is_reached_is_noted(bag):
    source = open_source(bag)
    assert {len(found) for *_, found in FrameProcessor(Detector.load(max_detections=2)).process_source(source)} == {2}
    assert len(source.notes) == 1 and "max_detections, 2 boxes" in source.notes[0]
