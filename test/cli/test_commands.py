import csv
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import pytest
from support import CLASSES, command, matched_share, write_frames, write_yolo

from uw_perception import Detections, Detector
from uw_perception.cli.main import COMMANDS
from uw_perception.inference.backends.selection import candidates
from uw_perception.inference.letterbox import Letterbox
from uw_perception.messages.detections import detections_from_message
from uw_perception.networks.model_file import open_model
from uw_perception.outputs.tables import csv_file
from uw_perception.sources.any_source import open_source

STORED_RUN = Path(__file__).parents[1] / "stored/version_1"


@pytest.fixture
def shots(tmp_path, dive):
    return write_frames(tmp_path / "shots", dive, 3)


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_an_example(name):
    assert f"  uw-perception {name}" in command(name, "--help")


def test_help_imports_nothing_heavy():
    code = "import sys, uw_perception.cli.main as m; m.build_parser()\n"
    code += "print({'numpy', 'cv2', 'torch', 'rclpy'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_detect_to_coco_and_csv(shots, tmp_path, detector, dive):
    from pycocotools.coco import COCO

    expected = detector(dive.image(1))
    command("detect", shots, "--out", tmp_path / "out.json")
    coco = COCO(tmp_path / "out.json")
    assert [(image["file_name"], image["width"]) for image in coco.imgs.values()] == [
        (f"shot{i}.png", 640) for i in range(3)
    ]
    boxes = coco.imgToAnns[2]
    assert [coco.cats[box["category_id"]]["name"] for box in boxes] == expected.labels
    np.testing.assert_allclose([box["bbox"][:2] for box in boxes], expected.xyxy[:, :2], atol=0.5)
    command("detect", shots / "shot1.png", "--out", tmp_path / "out.csv", "--classes", "echinus")
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert [row["class"] for row in rows] == ["echinus"] * expected.labels.count("echinus") != []


def test_detect_to_bag_video_and_folder(shots, tmp_path, detector, dive):
    cv2.imwrite(str(shots / "shot9.png"), dive.image(0)[:301, :333])
    (shots / "broken.jpg").write_bytes(b"no picture")
    assert "broken.jpg was skipped" in command("detect", shots, "--out", tmp_path / "out.mcap")
    bag = open_source(tmp_path / "out.mcap").bag
    recorded = [detections_from_message(bag.message(record)) for record in bag.records(["/camera/detections"])]
    assert len(recorded) == 4 and matched_share([detector(dive.image(0))], recorded[:1], iou=0.99) == 1
    command("detect", tmp_path / "out.mcap", "--out", tmp_path / "out.mp4")
    assert [frame.stamp_ns for frame in open_source(tmp_path / "out.mp4")] == [n * 10**8 for n in range(4)]
    command("detect", tmp_path / "out.mp4", "--out", tmp_path / "pictures")
    assert len(list((tmp_path / "pictures").glob("*.jpg"))) == 4


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("absent --out a.csv", "does not exist"),
        ("notes.txt --out a.csv", "not a video"),
        ("shots --out a.xlsx", "Use .json"),
        ("shots --out labels.json", "--overwrite"),
        ("shots --out labels.json/a.csv", "not a folder that you can write to"),
        ("shots --out a.jpg", "can hold one frame"),
        ("shots --out a.csv --classes echinus scallop", "with commas"),
        ("shots --out a.csv --model shots", "best.safetensors"),
        ("shots --out a.csv --model CHECKPOINT", "best.safetensors"),
        ("shots --out shots --overwrite", "destroy the input"),
        ("shots --out a.csv --confidence 50", "from 0.0 to 1.0"),
        ("shots --out a.csv --split valid", "no images in a split"),
        ("shots --out labels.json --overwrite --model x", "no such file"),
    ],
)
def test_a_mistake_gets_one_message_and_loses_nothing(shots, tmp_path, words, cause):
    (tmp_path / "labels.json").write_text("precious")
    (tmp_path / "notes.txt").write_text("no video\n" * 500)
    words = [STORED_RUN / "checkpoint.safetensors" if word == "CHECKPOINT" else word for word in words.split()]
    assert cause in command("detect", *words, status=2, cwd=tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["labels.json", "notes.txt", "shots"]
    assert (tmp_path / "labels.json").read_text() == "precious"


def test_one_picture_into_the_home_folder(shots, tmp_path, detector, dive):
    command("detect", shots / "shot0.png", "--out=~/boxes.png", env=os.environ | {"HOME": str(tmp_path)}, cwd=shots)
    np.testing.assert_array_equal(cv2.imread(str(tmp_path / "boxes.png")), detector(dive.image(0)).draw(dive.image(0)))


def test_annotated_pictures_keep_the_size_of_a_large_jpeg_topic(tmp_path, dive):
    command("make-bag", write_yolo(tmp_path / "data", dive, [0]), tmp_path / "bag", "--frame-size", "2560x1440")
    command("detect", tmp_path / "bag", "--out", tmp_path / "pictures")
    assert cv2.imread(str(tmp_path / "pictures/shot000.jpg")).shape == (1440, 2560, 3)


def test_evaluate_spares_a_training_run(tmp_path):
    run = shutil.copytree(STORED_RUN, tmp_path / "run")
    assert "checkpoint.safetensors is in the way" in command("evaluate", "synthetic", "--out", run, status=2)


def test_names_stay_text_in_a_spreadsheet(tmp_path):
    with csv_file(tmp_path / "a.csv", ["name", "x"]) as add:
        add(["=1+1", -2.5])
    assert (tmp_path / "a.csv").read_text().splitlines()[1] == "'=1+1,-2.5"


def test_exported_onnx_gives_our_boxes(tmp_path, dive):
    import onnxruntime

    command("export", "--out", tmp_path / "model.onnx")
    canvas = np.zeros((384, 640, 3), np.uint8)
    Letterbox.fit((640, 360), 640).draw(dive.image(0), canvas)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    rows = session.run(["output0"], {"images": canvas[None, ..., ::-1].transpose(0, 3, 1, 2) / np.float32(255)})[0][0].T
    xyxy = (np.hstack([rows[:, :2] - rows[:, 2:4] / 2, rows[:, :2] + rows[:, 2:4] / 2]) - (0, 12, 0, 12)).clip(
        0, (640, 360) * 2
    )
    anchors = Detections.of(xyxy, rows[:, 4:].argmax(1), CLASSES)
    assert matched_share([Detector.load(backend="torch")(dive.image(0))], [anchors], iou=0.99) == 1


def test_export_leaves_nothing_to_build(tmp_path, dive, detector):
    from uw_perception.system.cache import cache_dir

    assert "ready for 500×200" in command("export", "--frame-size", "500x200")
    before = set(cache_dir().iterdir())
    cv2.imwrite(str(tmp_path / "a.png"), dive.image(0)[:200, :500])
    command("detect", tmp_path / "a.png", "--out", tmp_path / "a.json")
    assert set(cache_dir().iterdir()) == before and json.loads((tmp_path / "a.json").read_text())["images"]


def test_doctor(detector):
    assert f"runs with {detector.backend}" in command("doctor")
    assert "FIX  Cannot use the device" in command("doctor", "--device", "cuda:99", status=1)


def found_in(output):
    return {name: int(count) for count, name in re.findall(rf"(\d+) ({'|'.join(CLASSES)})", output)}


def test_the_demo_calls_its_dive_synthetic(ros, tmp_path):
    (tmp_path / "uw_demo").mkdir()
    (tmp_path / "uw_demo/mine.jpg").touch()
    output = command("demo", "--frames", 30, cwd=tmp_path)
    assert (tmp_path / "uw_demo/mine.jpg").exists()
    assert "synthetic dive" in output and len(found_in(output)) >= 3
    assert cv2.imread(str(tmp_path / "uw_demo/synthetic_demo_0000.jpg")).shape == (720, 1280, 3)


def test_the_demo_finds_all_four_animals_in_real_footage(ros, data, tmp_path):
    output = command("demo", data / "urpc2020", "--split", "valid", "--frames", 60, "--out", tmp_path)
    labels = sorted((data / "urpc2020/labels/valid").iterdir())[:60]
    truth = np.bincount(
        [int(line.split()[0]) for file in labels for line in file.read_text().splitlines()], minlength=4
    )
    answered = int(re.search(r"answered (\d+) of 60", output)[1]) / 60  # a slow computer drops frames
    found = np.array([found_in(output).get(name, 0) for name in CLASSES])
    assert found.all() and (found <= 2.5 * truth).all() and found.sum() >= 0.5 * answered * truth.sum(), (found, truth)
    assert len(list(tmp_path.glob("demo_*.jpg"))) >= 5


@pytest.mark.parametrize(
    ("words", "remedy"),
    [
        ("--ros-args -p confidance:=0.4", "Write confidence"),
        ("--ros-args -p image_topic:=/front/image_raw", "Write image_topics"),
        ("--ros-args model:=yolov8-mu", "-p NAME:=VALUE"),
        ("--ros-args -p confidence=0.4", "-p NAME:=VALUE"),
        ("--model yolov8-mu", "--ros-args -p NAME:=VALUE"),
    ],
)
def test_the_node_refuses_mistyped_parameters(ros, words, remedy):
    assert remedy in command("node", *words.split(), status=2)


def test_the_full_doctor_checks_and_times_every_back_end_and_trains():
    lines = command("doctor", "--full", "--device", "cpu", "--image-size", 320).splitlines()
    assert lines[0] == lines[-1] == "```" and all(line.startswith(("ok ", "note ")) for line in lines[1:-1])
    pattern = r"(\w+) (\w+) on cpu +([\d.]+) ms, outputs differ by +([\d.]+)%, (\d+) of (\d+) boxes"
    rows = re.findall(pattern, "\n".join(lines))
    assert [row[:2] for row in rows] == candidates(open_model("dsw-yolov8n"), "cpu", "auto", "auto")
    for _, precision, milliseconds, error, shared, boxes in rows:
        assert float(milliseconds) > 0 and int(boxes) > 20
        assert (float(error), shared) == (0, boxes) if precision == "fp32" else float(error) > 0
    first, last = map(float, re.search(r"the loss went from ([\d.]+) to ([\d.]+)", lines[-2]).groups())
    assert 0 < last < first
