import csv

import cv2
import numpy as np
import pytest
from support import CLASSES, command, frame, picture, table

from uw_perception import Detections
from uw_perception.core.frames import Picture
from uw_perception.networks.model_file import open_model
from uw_perception.networks.network import load_network, save_network
from uw_perception.pipeline.merge import distinct
from uw_perception.sources.synthetic import SyntheticDive
from uw_perception.survey import survey
from uw_perception.survey.counting import Census
from uw_perception.tracking.tracker import Tracker


def test_flickers_and_double_boxes_are_not_individuals(tmp_path):
    tracker = Tracker()
    census, water = Census(("a", "b"), 5, tmp_path, tracker.live_ids), Picture.of(picture(0))
    for index in range(120):
        rows = [([0, 0, 30, 30], int(index < 3), 0.9), ([1, 0, 30, 30], 1, 0.4), ([0, 100, 30, 130], 0, 0.3)]
        rows += [([100, 0, 130, 30], 0, 0.8)] * (10 <= index < 15) + [([100, 100, 130, 130], 0, 0.9)] * (
            12 <= index < 16
        )
        boxes, class_ids, scores = zip(*rows, strict=True)
        found = Detections.of(boxes, class_ids, "ab", scores)
        census.add(frame(index), water, tracker.update(found[distinct(found)], frame(index).stamp_ns))
    (a, b), _, in_view = census.counts()
    assert (a.individuals, a.max_n, a.moment.index, b.individuals, b.max_n, census.flickers) == (2, 2, 10, 0, 0, 2)
    assert in_view[:, 0].sum() == 125


def test_a_survey_of_the_synthetic_dive(dive_bag, transect, tmp_path):
    names = ("=cmd|' /c calc'!A0", "<script>alert(1)</script>", *CLASSES[2:])
    network = load_network(open_model("dsw-yolov8n"))
    network.class_names = names
    save_network(network, tmp_path / "model.safetensors", image_size=640, provenance={})
    command(
        "survey", dive_bag, "--model", tmp_path / "model.safetensors", "--backend", "torch", "--out", tmp_path / "out"
    )
    truths = [transect.truth(index) for index in range(150)]
    animals = {pair for truth in truths for pair in zip(truth.ids, truth.class_ids.tolist(), strict=True)}
    counts, viame = (
        table(tmp_path / "out/counts.csv"),
        list(csv.reader((tmp_path / "out/viame.csv").read_text().splitlines()[1:])),
    )
    assert [row["class"] for row in counts] == ["'" + names[0], *names[1:]]
    for class_id, row in enumerate(counts):
        assert int(row["individuals"]) == pytest.approx(sum(kind == class_id for _, kind in animals), abs=2)
        assert int(row["max_n"]) == pytest.approx(max((truth.class_ids == class_id).sum() for truth in truths), abs=1)
        own = [line for line in viame if line[9] == row["class"]]
        assert len({line[0] for line in own}) == int(row["individuals"])
        assert sum(line[2] == row["max_n_frame"] for line in own) == int(row["max_n"])
        assert float(row["max_n_seconds"]) == pytest.approx(int(row["max_n_frame"]) / 30, abs=1e-3)
    assert {(len(line), line[8]) for line in viame} == {(11, "-1")} and viame[0][1:3] == ["00:00:00.000", "0"]
    latitudes = {int(row["frame"]): row["latitude"] for row in table(tmp_path / "out/detections.csv")}
    assert (float(latitudes[20]), float(latitudes[60]), latitudes[120]) == (
        pytest.approx(39.00002, abs=1e-9),
        pytest.approx(39.00003, abs=1e-9),
        "",
    )
    page = (tmp_path / "out/report.html").read_text()
    assert "<script" not in page and page.count("<img") == 1 + 4 + sum(int(row["individuals"]) for row in counts)


def test_empty_water(tmp_path):
    cv2.imwrite(str(tmp_path / "black.png"), np.zeros((360, 640, 3), np.uint8))
    command("survey", tmp_path / "black.png", "--out", tmp_path / "out")
    assert {row["individuals"] for row in table(tmp_path / "out/counts.csv")} == {"0"}
    assert "wrote 1 frame" in command("extract", tmp_path / "black.png", "--out", tmp_path / "picked")


def test_the_function_returns_what_it_writes(tmp_path):
    dive = SyntheticDive(12, (640, 360))
    result = survey(dive, tmp_path)
    rows = {row["class"]: (int(row["individuals"]), int(row["max_n"])) for row in table(tmp_path / "counts.csv")}
    assert {name: (count.individuals, count.max_n) for name, count in result.counts.items()} == rows
    assert (result.frames, result.report.is_file()) == (12, True)
    assert {name for name, count in result.counts.items() if count.max_n} == set(dive.truth(6).labels)
