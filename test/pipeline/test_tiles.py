"""Tiles with the real network, from Python, the commands and the node."""

import json

import numpy as np
import pytest
from mosaics import boxes_on_each, mosaic, urpc_parts, write_labelled
from support import command, table

from uw_perception import Detector, FrameProcessor
from uw_perception.evaluation import evaluate
from uw_perception.sources.synthetic import SyntheticDive
from uw_perception.survey import survey


@pytest.fixture(scope="module")
def whole(private_folders):
    return Detector.load(tiles="off")


@pytest.fixture(scope="module")
def reef():
    """A 2560×1440 picture of small painted animals, and their labels."""
    dive = SyntheticDive(1000, (426, 240))
    return mosaic([(dive.image(index), dive.truth(index)) for index in range(0, 972, 27)], 6)


def published(detector, image):
    processor = FrameProcessor(detector, tracking=False)
    return processor.process(image, 0), processor.tile


@pytest.mark.parametrize(
    ("part_wh", "columns", "rows"), [((640, 360), 6, 9), ((416, 416), 9, 7), ((1200, 800), 5, 5)], ids=str
)
def test_a_large_still_gives_the_recall_of_its_parts_with_no_doubles(data, detector, part_wh, columns, rows):
    parts = urpc_parts(data, columns * rows, part_wh)
    alone = np.concatenate([boxes_on_each(truth, published(detector, image)[0]) for image, truth in parts])
    image, truth = mosaic(parts, columns)
    together = boxes_on_each(truth, published(detector, image)[0])
    assert np.count_nonzero(together) >= 0.9 * np.count_nonzero(alone) > 0.5 * len(truth)
    assert np.count_nonzero(together > 1) <= np.count_nonzero(alone > 1) + 0.01 * len(truth)


def test_4k_frames_of_large_animals_keep_their_boxes(data, detector, whole):
    processor = FrameProcessor(detector, merge=False, tracking=False)
    parts = urpc_parts(data, 12, (3840, 2160))
    large = [image for image, truth in parts if len(truth) and (truth.xyxy[:, 2:] - truth.xyxy[:, :2]).min() > 120]
    for number, image in enumerate(large):
        assert processor.process(image, number * 10**10).xyxy == pytest.approx(whole(image).xyxy)
    assert processor.tiles.counts == {None: len(large)}


def test_an_empty_photograph_gains_no_boxes(detector, whole):
    sand = SyntheticDive(1, (4000, 3000), occupied=0).image(0)
    found, tile = published(detector, sand)
    assert (len(found), tile) == (len(published(whole, sand)[0]), None)


def test_the_thresholds_filter_the_boxes_and_change_nothing_else(reef):
    detector = Detector.load(confidence=0.01)
    every = detector(reef[0])
    detector.set_thresholds(confidence=0.4, classes=["echinus"], max_detections=5)
    expected = every[(every.scores > 0.4) & (np.array(every.labels) == "echinus")][:5]
    assert len(expected) == 5
    assert detector(reef[0]).xyxy == pytest.approx(expected.xyxy)


def test_the_commands_use_tiles_and_say_which(reef, dive, tmp_path):
    folder = write_labelled(tmp_path / "mixed", [(dive.image(0), dive.truth(0)), reef])
    auto, off = (evaluate(folder, tmp_path / tiles, tiles=tiles).models[0] for tiles in ("auto", "off"))
    assert auto.recall > off.recall + 0.2
    chosen = json.loads((tmp_path / "auto/metrics.json").read_text())["tiles"]
    ((tile, frames),) = chosen["frames_by_size"].items()
    assert (chosen["setting"], frames, chosen["large_frames_seen_whole"]) == ("auto", 1, 0)

    sentence = f"--tiles auto chose tiles of {tile} pixels for 1 large picture."
    assert sentence in (tmp_path / "auto/report.html").read_text()
    assert sentence in survey(folder, tmp_path / "survey").notes
    assert sentence in command("detect", folder, "--out", tmp_path / "boxes.csv")
    assert len(table(tmp_path / "boxes.csv")) > len(reef[1]) / 2


def test_the_node_uses_tiles_only_when_told_to(bench, reef):
    from ros_bench import Feed, jpeg_message
    from sensor_msgs.msg import CompressedImage

    bench.start_node(image_topics="camera/image_raw/compressed")
    feed = Feed(bench, reef[0][:8, :8])
    feed.publisher = bench.node.create_publisher(CompressedImage, "camera/image_raw/compressed", 1)
    feed.message = jpeg_message(reef[0])
    untiled = len(feed.answer().detections)
    assert bench.get_parameters("tiles") == ["off"]
    assert "auto, off" in bench.set_parameter("tiles", "many").reason

    assert bench.set_parameter("tiles", 1000).successful
    bench.status(lambda status: not status.get("loading", True))
    assert len(feed.answer().detections) > untiled + len(reef[1]) / 20
    bench.status(lambda status: status.get("tiles") == "1000")
    assert "gets tiles of 1000 pixels" in bench.log

    assert bench.set_parameter("tiles", "auto").successful
    bench.status(lambda status: not status.get("loading", True))
    bench.until(lambda: len(feed.answer().detections) > untiled + len(reef[1]) / 5)
    bench.status(lambda status: status.get("tiles", "").isdecimal() and status["tiles"] != "1000")
