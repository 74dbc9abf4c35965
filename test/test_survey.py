import csv
import json
import re
import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest
from support import CLASSES, command
from test_bags import picture, write_video

from uw_perception import Detections, Detector
from uw_perception.messages.headers import make_header
from uw_perception.messages.layouts import typestore
from uw_perception.networks.gradcam import grad_cam
from uw_perception.networks.model_file import open_model
from uw_perception.networks.network import load_network, save_network
from uw_perception.outputs.bag import bag_file
from uw_perception.pictures import Picture
from uw_perception.sources.opening import open_source
from uw_perception.sources.publishing import camera_message
from uw_perception.sources.source import Frame
from uw_perception.sources.synthetic import SyntheticDive
from uw_perception.survey.counting import Survey
from uw_perception.survey.picking import Picker

START = 1_700_000_000 * 10**9


def table(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def frame(index):
    return Frame(index, index * 10**8, str(index), None, index * 10**8)


@pytest.fixture(scope="module")
def transect():
    return SyntheticDive(150, (640, 360))


@pytest.fixture(scope="module")
def bag(tmp_path_factory, transect):
    """The transect, with satellite fixes that are lost after one second."""
    path, types = tmp_path_factory.mktemp("dive") / "dive_bag", typestore().types
    with bag_file(path) as add:
        for one in transect:
            image, _ = camera_message(replace(one, stamp_ns=START + one.stamp_ns), compressed=True)
            add("/camera/image_raw/compressed", START + one.stamp_ns, image)
            status = types["sensor_msgs/msg/NavSatStatus"](0 if one.index <= 30 else -1, 1)
            fix = types["sensor_msgs/msg/NavSatFix"](
                make_header(0, ""), status, 39 + one.index * 1e-6, -122.0, -9.0, np.zeros(9), 0
            )
            add("/fix", START + one.stamp_ns, fix)
    return path


def test_flickers_and_double_boxes_are_not_individuals(tmp_path):
    survey, water = Survey(("a", "b"), 5, tmp_path), Picture.of(picture(0))
    for index in range(120):
        rows = [([0, 0, 30, 30], int(index < 3), 0.9), ([1, 0, 30, 30], 1, 0.4), ([0, 100, 30, 130], 0, 0.3)]
        rows += [([100, 0, 130, 30], 0, 0.8)] * (10 <= index < 15) + [([100, 100, 130, 130], 0, 0.9)] * (
            12 <= index < 16
        )
        boxes, class_ids, scores = zip(*rows, strict=True)
        survey.add(frame(index), water, Detections.of(boxes, class_ids, "ab", scores))
    (a, b), _, in_view = survey.counts()
    assert (a.individuals, a.max_n, a.moment.index, b.individuals, b.max_n, survey.flickers) == (2, 2, 10, 0, 0, 2)
    assert in_view[:, 0].sum() == 125


def test_a_survey_of_the_synthetic_dive(bag, transect, tmp_path):
    names = ("=cmd|' /c calc'!A0", "<script>alert(1)</script>", *CLASSES[2:])
    network = load_network(open_model("dsw-yolov8n"))
    network.class_names = names
    save_network(network, tmp_path / "model.safetensors", image_size=640, provenance={})
    command("survey", bag, "--model", tmp_path / "model.safetensors", "--backend", "torch", "--out", tmp_path / "out")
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


def test_picks_are_sharp_distinct_and_doubted():
    scenes, picker = [SyntheticDive(1, (320, 180), seed=seed).image(0) for seed in range(4)], Picker(10)
    for index in range(3000):
        scene = scenes[index // 750]
        image = cv2.GaussianBlur(scene, (0, 0), 5) if index // 750 == 2 else scene
        picker.add(
            frame(index),
            Picture.of(image),
            Detections.of([[0, 0, 9, 9]], [0], "a", [0.5 if index % 750 == 321 else 0.95]),
        )
    assert [pick.index for pick in picker.picks()] == [321, 1071, 2571] and len(picker._pool) <= 1000


def test_a_fixed_camera_still_gives_frames_where_the_animals_move(data):
    picker = Picker(20)
    for one in open_source(data / "video/deepfish-clip"):
        picker.add(one, one.load(None), Detections.of([], [], "a"))
    assert len(picker.picks()) == 20


@pytest.mark.parametrize("suffix", [".mkv", ".mp4", ".ts", ".h264"])
def test_fetching_video_frames_equals_reading_them_all(tmp_path, suffix):
    video = open_source(write_video(tmp_path / f"a{suffix}", range(0, 24_000, 40)))
    expected = [one for one in video if one.index in (0, 1, 300, 302, 599)]
    fetched = list(video.fetch({one.index: one.stamp_ns for one in expected}))
    assert [one.name for one in fetched] == [one.name for one in expected]
    np.testing.assert_array_equal(
        [one.load(None).pixels for one in fetched], [one.load(None).pixels for one in expected]
    )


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


def test_yolo_labels_make_the_round_trip(bag, transect, tmp_path):
    command("extract", bag, "--count", 10, "--out", tmp_path / "to_label")
    assert "model-labelled" in command("evaluate", tmp_path / "to_label", "--out", tmp_path / "x", status=2)
    as_written = tmp_path / "to_label/annotations/instances_default.json"
    command("evaluate", bag, "--labels", as_written, "--out", tmp_path / "x")
    assert "only agreement with that model" in (tmp_path / "x/report.html").read_text()
    labels = corrected(tmp_path / "to_label", transect, "yolo")
    command("evaluate", bag, "--labels", labels, "--out", tmp_path / "scores", "--min-map50", 0.7)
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


def test_the_tutorial(bag, transect, tmp_path, request):
    """Its own commands, on a short dive, with the time budget and the count cut down."""
    shutil.copytree(bag, tmp_path / "dive_bag")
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


@pytest.mark.parametrize(
    ("layer", "pooled", "margin"), [("22.cv3.0.1", True, 0), ("15", False, 0), ("after-simam", False, 32)]
)
def test_grad_cam_points_at_the_class(dive, layer, pooled, margin):
    canvas, truth = np.pad(dive.image(0), [(0, 24), (0, 0), (0, 0)]), dive.truth(0)
    network = load_network(open_model("dsw-yolov8n"))
    (heat,) = grad_cam(network, canvas, CLASSES.index("echinus"), [layer], 0.001 if pooled else 0.25, pooled=pooled)
    peak, urchins = np.unravel_index(heat.argmax(), heat.shape)[::-1], truth.xyxy[np.array(truth.labels) == "echinus"]
    assert heat.max() == 1 and ((urchins[:, :2] - margin <= peak) & (peak <= urchins[:, 2:] + margin)).all(1).any()


def test_explain(dive, tmp_path):
    cv2.imwrite(str(tmp_path / "reef.png"), dive.image(0))
    assert "for echinus" in command("explain", "reef.png", "--class", "Echinus", cwd=tmp_path)
    _, before, after = np.hsplit(cv2.imread(str(tmp_path / "reef_gradcam.jpg")), 3)
    assert before.shape == (360, 640, 3) and (before[:300] != after[:300]).any()
    assert "no layer after-simam" in command(
        "explain", "reef.png", "--model", "yolov8n", "--layer", "after-simam", "--overwrite", cwd=tmp_path, status=2
    )
