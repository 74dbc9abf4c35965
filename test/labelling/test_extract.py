"""Picking frames, and the round trip of their labels."""

import json
import re
import shutil

import cv2
from support import CLASSES, command, frame, table

from uw_perception import Detections, Detector
from uw_perception.core.frames import Picture
from uw_perception.labelling import extract
from uw_perception.labelling.frame_selection import FrameSelector
from uw_perception.sources.any_source import open_source
from uw_perception.sources.synthetic import SyntheticDive


def test_picks_are_sharp_distinct_and_doubted():
    scenes, selector = [SyntheticDive(1, (320, 180), seed=seed).image(0) for seed in range(4)], FrameSelector(10)
    for index in range(3000):
        scene = scenes[index // 750]
        image = cv2.GaussianBlur(scene, (0, 0), 5) if index // 750 == 2 else scene
        selector.add(
            frame(index),
            Picture.of(image),
            Detections.of([[0, 0, 9, 9]], [0], "a", [0.5 if index % 750 == 321 else 0.95]),
        )
    assert [pick.index for pick in selector.picks()] == [321, 1071, 2571] and len(selector._pool) <= 1000


def test_a_fixed_camera_still_gives_frames_where_the_animals_move(data):
    selector = FrameSelector(20)
    for one in open_source(data / "video/deepfish-clip"):
        selector.add(one, one.load(None), Detections.of([], [], "a"))
    assert len(selector.picks()) == 20


def corrected(folder, transect, form):
    """What CVAT would export, without images, once someone had made every box right."""
    content = json.loads((folder / "annotations/instances_default.json").read_text())
    assert "Model-labelled" in content["info"]["description"] and content["annotations"]
    export, content["annotations"], content["info"] = folder.with_name("corrected"), [], {}
    (export / ("annotations" if form == "coco" else "obj_train_data")).mkdir(parents=True)
    for image in content["images"]:
        truth = transect.truth(int(image["file_name"].split("_")[1]))
        lines = []
        for (x1, y1, x2, y2), class_id in zip(truth.xyxy.tolist(), truth.class_ids.tolist(), strict=True):
            content["annotations"].append(
                {"image_id": image["id"], "category_id": class_id + 1, "bbox": [x1, y1, x2 - x1, y2 - y1]}
            )
            lines.append(f"{class_id} {(x1 + x2) / 1280} {(y1 + y2) / 720} {(x2 - x1) / 640} {(y2 - y1) / 360}")
        if form == "yolo":
            (export / "obj_train_data" / image["file_name"]).with_suffix(".txt").write_text("\n".join(lines))
    target, text = (
        ("annotations/instances_default.json", json.dumps(content))
        if form == "coco"
        else ("obj.names", "\n".join(CLASSES))
    )
    (export / target).write_text(text)
    return export


def test_yolo_labels_make_the_round_trip(dive_bag, transect, tmp_path):
    command("extract", dive_bag, "--count", 10, "--out", tmp_path / "to_label")
    assert "model-labelled" in command("evaluate", tmp_path / "to_label", "--out", tmp_path / "x", status=2)
    as_written = tmp_path / "to_label/annotations/instances_default.json"
    command("evaluate", dive_bag, "--labels", as_written, "--out", tmp_path / "x")
    assert "only agreement with that model" in (tmp_path / "x/report.html").read_text()
    labels = corrected(tmp_path / "to_label", transect, "yolo")
    command("evaluate", dive_bag, "--labels", labels, "--out", tmp_path / "scores", "--min-map50", 0.7)
    assert json.loads((tmp_path / "scores/metrics.json").read_text())["frames"] == 10
    output = command(
        "train",
        "--data",
        tmp_path / "to_label",
        "--labels",
        labels,
        "--epochs",
        1,
        "--image-size",
        96,
        "--out",
        tmp_path / "run",
    )
    assert "8 training and 2 validation" in output


def test_the_tutorial(dive_bag, transect, tmp_path, request):
    """Its own commands, on a short dive, with the time budget and the count cut down."""
    shutil.copytree(dive_bag, tmp_path / "dive_bag")
    lines = re.findall(
        r"^uw-perception (.*)$", (request.config.rootpath / "docs/tutorial.md").read_text(), re.MULTILINE
    )
    assert [line.split()[0] for line in lines] == [
        "extract",
        "evaluate",
        "train",
        *["evaluate"] * 2,
        "export",
        "survey",
    ]
    for line in lines:
        line = re.sub(r"--minutes \d+", "--minutes 0.1 --image-size 320", re.sub(r"--count \d+", "--count 10", line))
        command(*line.replace("second_bag", "dive_bag").replace("second_labels", "corrected").split(), cwd=tmp_path)
        if line.startswith("extract"):
            corrected(tmp_path / "to_label", transect, "coco")
    assert [model["frames"] for model in json.loads((tmp_path / "both/metrics.json").read_text())["models"]] == [
        10,
        10,
    ]
    assert Detector.load(tmp_path / "run/best.safetensors").class_names == CLASSES
    assert sum(int(row["individuals"]) for row in table(tmp_path / "survey/counts.csv")) > 5


def test_the_function_returns_what_it_writes_and_leaves_the_detector_as_it_was(detector, tmp_path):
    result = extract(SyntheticDive(12, (640, 360)), tmp_path, count=2, detector=detector)
    content = json.loads(result.annotations.read_text())
    assert [path.name for path in result.images] == [image["file_name"] for image in content["images"]]
    assert [cv2.imread(str(path)).shape for path in result.images] == [(360, 640, 3)] * 2
    assert (result.class_names, detector.thresholds.confidence) == (CLASSES, 0.25)
