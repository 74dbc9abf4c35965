"""Files that each release wrote must open in every later one. Never regenerate those in stored/; add a folder."""

import csv
import json
import shutil
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
from support import command

from uw_perception import Detector
from uw_perception.sources.synthetic import SyntheticDive
from uw_perception.survey import survey

VERSIONS = sorted((Path(__file__).parents[1] / "stored").iterdir())


def square(index):
    """A bright square on black, with its YOLO label."""
    image = np.zeros((64, 64, 3), np.uint8)
    image[16:48, 4 * index : 4 * index + 32] = 255
    return image, f"0 {(4 * index + 16) / 64} 0.5 0.5 0.5"


def write_squares(folder):
    folder.mkdir()
    (folder / "classes.txt").write_text("square")
    for index in range(8):
        image, label = square(index)
        cv2.imwrite(str(folder / f"{index}.png"), image)
        (folder / f"{index}.txt").write_text(label)
    return folder


@pytest.mark.parametrize("stored", VERSIONS, ids=lambda folder: folder.name)
def test_a_stored_model_gives_the_box_that_it_gave(stored):
    detector = Detector.load(stored / "best.safetensors", backend="torch", device="cpu", confidence=0, max_detections=1)
    ((xyxy, score, name),) = detector(square(3)[0])
    expected = json.loads((stored / "expected.json").read_text())
    assert (xyxy, score, name) == (
        pytest.approx(expected["xyxy"], abs=0.01),
        pytest.approx(expected["score"], rel=1e-3),
        "square",
    )


@pytest.mark.parametrize("stored", VERSIONS, ids=lambda folder: folder.name)
def test_a_stored_run_continues_as_it_did(stored, tmp_path):
    run = shutil.copytree(stored, tmp_path / "run")
    command("train", "--out", run, "--resume", "--data", write_squares(tmp_path / "data"), "--device", "cpu")
    losses = [float(row["box_loss"]) for row in csv.DictReader((run / "curves.csv").read_text().splitlines())]
    assert losses[-2:] == pytest.approx(json.loads((stored / "expected.json").read_text())["last_box_losses"], rel=0.01)


def test_a_version_1_manifest_vouches_for_its_files(tmp_path):
    (tmp_path / "counts.csv").write_bytes(b"class\n")
    stored = {"command": "survey", "files": {"counts.csv": zlib.crc32(b"class\n")}, "partial": False}
    (tmp_path / "uw_perception.manifest").write_text(json.dumps(stored | {"is_dataset": False, "format_version": 1}))
    survey(SyntheticDive(1, (64, 64)), tmp_path, overwrite=True)
    assert (tmp_path / "counts.csv").read_text().startswith("class,individuals")
