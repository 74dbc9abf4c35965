"""Footage with no animals. Where a model must make false boxes, the synthetic dive is declared empty."""

import collections
import json

import pytest
from support import CLASSES, command, write_frames, write_yolo

from uw_perception import Detections, FrameProcessor, open_source
from uw_perception.core.errors import ConfigError
from uw_perception.evaluation import evaluate
from uw_perception.messages.detections import detections_message
from uw_perception.messages.images import image_message
from uw_perception.messages.layouts import make_header
from uw_perception.outputs.bag import bag_file
from uw_perception.sources.synthetic import SyntheticDive

TOPIC = "/camera/detections"


def boxes(count, score=0.6, name="fish"):
    xyxy = [[2 * (i % 100), 2 * (i // 100), 2 * (i % 100) + 2, 2 * (i // 100) + 2] for i in range(count)]
    return Detections.from_labels(xyxy, [name] * count, [score] * count)


def recording(path, dive, found, truth=(), seconds=None):
    """A frame for each of `found`, two a second unless `seconds` says otherwise. None stands for no message."""
    with bag_file(path) as add:
        for index, answer in enumerate(found):
            stamp = 10**18 + round((seconds[index] if seconds else index / 2) * 10**9)
            header = make_header(stamp, "")
            add("/camera/image", stamp, image_message(dive.image(0), header))
            for topic, content in ((TOPIC, answer), ("/camera/ground_truth", truth[index] if truth else None)):
                if content is not None:
                    add(topic, stamp, detections_message(content, header))
    return path


def test_a_bag_declared_empty_gives_its_false_boxes_everywhere(dive, tmp_path):
    bag = recording(tmp_path / "bag", dive, [boxes(400), boxes(0), boxes(9, 0.1), boxes(2, 0.75, "crab")])
    shown = command("evaluate", bag, "--empty", "--detections", TOPIC, "--out", tmp_path / "out")
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())
    assert metrics["empty_frames"] == {
        "frames": 4,
        "seconds": 2,
        "false_boxes": 402,
        "false_boxes_per_frame": 100.5,
        "false_boxes_per_minute": 12_060,
        "frames_with_false_boxes": 2,
        "highest_score": 0.75,
        "classes": {"fish": 400, "crab": 2},
    }
    assert [metrics[key] for key in ("map50", "map50_95", "map50_interval", "recall")] == [None] * 4
    page = (tmp_path / "out/report.html").read_text()
    assert "12060 per minute" in shown and "<b>12060</b>" in page and "mAP50" not in shown + page


def test_a_detector_that_stays_silent(dive, tmp_path):
    bag = recording(tmp_path / "bag", dive, [boxes(0)] * 3)
    for options in ({}, {"classes": ["fish"]}):
        empty = evaluate(bag, tmp_path / "out", empty=True, detections=[TOPIC], **options).models[0].empty_frames
        assert (empty.frames, empty.false_boxes_per_frame, empty.false_boxes_per_minute) == (3, 0, 0)


def test_only_the_empty_frames_of_a_set_count_and_only_for_their_own_time(dive, tmp_path):
    truth = [boxes(1), boxes(0), None, None, boxes(0), boxes(0), boxes(0), boxes(1)]
    found = [boxes(5), boxes(1), boxes(7), boxes(7), boxes(2), None, boxes(0), boxes(1)]
    bag = recording(tmp_path / "bag", dive, found, truth, [0, 1, 2, 3, 4, 600, 601, 603])
    (scores,) = evaluate(bag, tmp_path / "out", detections=[TOPIC]).models
    empty = scores.empty_frames
    assert (empty.frames, empty.seconds, empty.false_boxes_per_frame, empty.false_boxes_per_minute) == (3, 5, 1, 36)
    assert scores.recall == 1 and "False boxes on empty frames" in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize("names", [CLASSES, ("fish",), None])
def test_empty_labels_and_the_declaration_count_what_the_node_would_publish(names, dive, detector, tmp_path):
    folder = write_yolo(tmp_path / "set", dive, [0, 20])
    for label in folder.glob("labels/*"):
        label.write_text("")
    (folder / "classes.txt").write_text("\n".join(names or CLASSES))
    published = FrameProcessor(detector, tracking=False).process_source(open_source(folder))
    expected = collections.Counter(name for _, _, found in published for name in found.labels)
    (scores,) = evaluate(folder, empty=names is None).models
    assert (scores.map50, scores.empty_frames.classes) == (None, expected) and expected.total() > 10
    assert scores.empty_frames.false_boxes_per_frame == expected.total() / 2
    assert scores.empty_frames.false_boxes_per_minute is None  # still images have no times


def test_a_storm_of_false_boxes_is_counted_whole():
    storm = SyntheticDive(1, (1280, 1280), spacing=50, occupied=1, smallest=0.73)
    assert evaluate(storm, empty=True, image_size=1280).models[0].empty_frames.false_boxes > 500


def test_several_models_in_worse_water(tmp_path):
    result = evaluate(SyntheticDive(2, (640, 360)), tmp_path, empty=True, models=["dsw-yolov8n"] * 2, degrade=True)
    assert len(result.models) == 2 and result.metrics["differences"] == []
    clear, *_, murky = result.metrics["degradation"]["turbidity"]
    assert clear["false_boxes_per_empty_frame"] == result.models[0].empty_frames.false_boxes_per_frame
    assert murky["map50"] is None and murky["false_boxes_per_empty_frame"] < clear["false_boxes_per_empty_frame"]
    assert "False boxes against turbidity" in (tmp_path / "report.html").read_text()


def test_a_gate_on_map_never_passes_without_one(dive, tmp_path):
    bag, out = recording(tmp_path / "bag", dive, [boxes(1)], [boxes(0)]), tmp_path / "out"
    words = ["evaluate", bag, "--detections", TOPIC, "--min-map50", 0, "--out", out]
    assert "cannot go with --empty" in command(*words, "--empty", status=2) and not out.exists()
    assert "has no mAP50" in command(*words, status=1) and (out / "report.html").exists()
    with pytest.raises(ConfigError, match="--labels"):
        evaluate(bag, empty=True, labels=tmp_path)


def test_the_live_node_makes_the_same_false_boxes(ros, dive, tmp_path):
    folder = write_frames(tmp_path / "frames", dive, 3)
    command("evaluate", folder, "--empty", "--live", "--rate", 0, "--out", tmp_path / "out")
    live = json.loads((tmp_path / "out/metrics.json").read_text())["empty_frames"]
    assert live["classes"] == evaluate(folder, empty=True).models[0].empty_frames.classes != {}
