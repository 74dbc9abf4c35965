"""Training on large pictures of small animals."""

import numpy as np
import pytest
from mosaics import write_labelled

from uw_perception import Detector
from uw_perception.core.detections import Detections
from uw_perception.core.errors import ConfigError
from uw_perception.training import train
from uw_perception.training.data.dataset import load_dataset
from uw_perception.training.data.options import DataOptions, TrainingSet

SIZE = 160


def squares(side, size_wh=(2000, 1300)):
    image = np.zeros((*size_wh[::-1], 3), np.uint8)
    boxes = [(x, y, x + side, y + side) for x, y in [(30, 40), (720, 520), (1500, 850)] if side and x < size_wh[0]]
    for left, top, right, bottom in boxes:
        image[top:bottom, left:right] = 255
    return image, Detections.of(boxes, [0] * len(boxes), ["square"])


def load(folder, pictures, tiles="auto"):
    options = DataOptions([TrainingSet(write_labelled(folder / "data", pictures))], tiles=tiles)
    return load_dataset(options, SIZE, folder, lambda _: lambda: None)


def pictures_of(samples):
    return {sample.name.partition("@")[0] for sample in samples}


def test_the_labels_decide_which_pictures_are_cut(tmp_path):
    dataset = load(tmp_path, [squares(0), squares(64), squares(400), squares(64, (300, 200)), *[squares(64)] * 6])
    tiles = {sample.name.partition("@")[0]: sample.tile for sample in [*dataset.train, *dataset.valid]}
    assert tiles == {f"{number}.jpg": None if number in (2, 3) else 320 for number in range(10)}
    assert (len(pictures_of(dataset.train)), pictures_of(dataset.valid)) == (8, {"8.jpg", "9.jpg"})
    assert sum(sample.name.startswith("0.jpg") for sample in dataset.train) == 4


def test_a_tiles_boxes_lie_on_its_animals(tmp_path):
    dataset = load(tmp_path, [squares(64)] * 5)
    boxed = [sample for sample in [*dataset.train, *dataset.valid] if len(sample.label.objects)]
    assert len(boxed) >= 15
    for sample in boxed:
        rows, columns = (dataset.store.pixels(sample)[..., 0] > 127).nonzero()
        white = np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]) * sample.tile / SIZE
        assert sample.label.objects.xyxy[0] == pytest.approx(white, abs=2)


@pytest.mark.parametrize(("side", "tiles", "expected"), [(400, "auto", None), (64, "off", None), (400, "1000", 1000)])
def test_large_animals_stay_whole_and_a_setting_is_obeyed(tmp_path, side, tiles, expected):
    dataset = load(tmp_path, [squares(side)] * 5, tiles)
    assert {sample.tile for sample in [*dataset.train, *dataset.valid]} == {expected}


def test_a_run_records_its_tiles_and_resumes_with_them(tmp_path):
    data, run = write_labelled(tmp_path / "data", [squares(200)] * 2), tmp_path / "run"
    result = train(data, run, model="yolov8n", keep_classes=False, image_size=96, epochs=1, batch=4, device="cpu")
    assert result.evaluation.metrics["tiles"]["frames_by_size"] == {"576": 2}
    assert "tiles of 576 pixels for 2 large pictures" in (run / "dataset.txt").read_text()
    assert Detector.load(result.model, backend="torch", device="cpu").tiling.trained_tile == 576
    with pytest.raises(ConfigError, match="has tiles auto, which cannot change"):
        train(data, run, resume=True, tiles="off")
    assert train(data, run, resume=True, device="cpu").history == result.history
