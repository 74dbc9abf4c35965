import json
import os
import re
import shutil
import subprocess
from dataclasses import replace

import pytest
from support import CLASSES, command, write_yolo

from uw_perception import Detections, evaluation
from uw_perception.messages.detections import detections_message, label_info_message
from uw_perception.messages.images import image_message
from uw_perception.messages.layouts import make_header
from uw_perception.outputs.bag import bag_file
from uw_perception.sources.any_source import open_source
from uw_perception.sources.synthetic import SyntheticDive


@pytest.fixture(scope="module")
def dataset(tmp_path_factory, dive):
    """Its classes are in another order than the model's, and in capitals."""
    folder = write_yolo(tmp_path_factory.mktemp("dataset"), dive, range(0, 30, 2), CLASSES[::-1])
    (folder / "classes.txt").write_text("\n".join(CLASSES[::-1]).upper())
    return folder


@pytest.fixture(scope="module")
def bag(dataset, tmp_path_factory):
    path = tmp_path_factory.mktemp("bags") / "bag"
    command("make-bag", dataset, path)
    return path


@pytest.fixture
def evaluate(tmp_path):
    def run(*words, **options):
        command("evaluate", *words, "--out", tmp_path / "out", **options)
        return json.loads((tmp_path / "out/metrics.json").read_text())

    return run


def test_a_dataset_and_its_bag_score_the_same(dataset, bag, evaluate, tmp_path):
    direct = evaluate(dataset)
    assert direct["frames"] == 15 and direct["map50"] > 0.7
    for words in ([bag], [bag, "--labels", dataset / "labels"]):
        assert evaluate(*words)["map50_95"] == pytest.approx(direct["map50_95"], abs=1e-6)
    assert len(json.loads((tmp_path / "out/detections.json").read_text())["images"]) == 15
    assert "--overwrite" in command("make-bag", dataset, bag, status=2)


def test_a_raw_bag_at_another_size(dataset, evaluate, tmp_path):
    command("make-bag", dataset, tmp_path / "large.mcap", "--raw", "--frame-size", "1280x800", "--rate", 2)
    source = open_source(tmp_path / "large.mcap")
    first, second, *_ = source
    assert (source.topic, first.load(None).size_wh, second.stamp_ns - first.stamp_ns) == (
        "/camera/image_raw",
        (1280, 800),
        5 * 10**8,
    )
    assert evaluate(tmp_path / "large.mcap")["map50"] > 0.7


def test_unlabelled_frames_other_names_and_the_exit_status(dataset, evaluate, tmp_path):
    copy = shutil.copytree(dataset, tmp_path / "copy")
    (copy / "labels/shot000.txt").unlink()
    (copy / "labels/shot002.txt").write_text("")
    (copy / "classes.txt").write_text("starfish\nscallop\nurchin\nholothurian")
    refusal = command("evaluate", copy, "--out", tmp_path / "out", status=2)
    assert all(part in refusal for part in ("urchin", "holothurian, echinus", "--class-map"))
    metrics = evaluate(copy, "--class-map", "urchin=echinus", "--min-map50", 0.999, status=1)
    assert (metrics["frames"], metrics["unlabelled_frames"]) == (14, 1) and metrics["classes"]["echinus"][
        "precision"
    ] < 1
    assert list(evaluate(copy, "--classes", "scallop", "--min-map50", 0.5)["classes"]) == ["scallop"]


def test_a_crowd_is_scored_whole(evaluate, tmp_path):
    crowd = SyntheticDive(1, (1280, 1280), spacing=50, occupied=1, smallest=0.73)
    metrics = evaluate(write_yolo(tmp_path / "crowd", crowd, [0]), "--image-size", 1280)
    for row in (metrics["classes"]["echinus"], metrics["classes"]["starfish"]):
        assert row["boxes"] > 140 and min(row["recall"], row["ap50"]) > 0.95


def test_comparison_and_degradation(dataset, evaluate, tmp_path):
    metrics = evaluate(dataset, "--model", "dsw-yolov8n", "--model", "yolov8n", "--degrade")
    first, second = metrics["models"]
    assert metrics["differences"][0]["map50"] == pytest.approx(second["map50"] - first["map50"])
    assert all(points[-1]["map50_95"] < points[0]["map50_95"] for points in first["degradation"].values())
    assert (
        "In worse water" in (tmp_path / "out/report.html").read_text() and (tmp_path / "out/detections-2.json").exists()
    )


def recording(path, dive, names, label_info=False):
    """Ten labelled frames, and a perfect detector that answered every second one."""
    with bag_file(path) as add:
        if label_info:
            add("/other/label_info", 0, label_info_message(CLASSES, 0.5, make_header(0, "")))
        for index in range(10):
            header, truth = make_header(index + 1, ""), dive.truth(0)
            add("/camera/image", index, image_message(dive.image(0), header))
            add("/camera/ground_truth", index, detections_message(replace(truth, scores=truth.scores * 0), header))
            if index % 2:
                add(
                    "/other/detections",
                    index,
                    detections_message(replace(truth, names=names, scores=truth.scores * 0.6), header),
                )
    return path


def test_recorded_detections_by_name_or_index(dive, evaluate, tmp_path):
    numbers, topic = ("0", "1", "2", "3"), ["--detections", "/other/detections"]
    bare = recording(tmp_path / "bare", dive, numbers)
    assert "--class-map" in command("evaluate", bare, *topic, "--out", tmp_path / "out", status=2)
    mapping = ",".join(f"{number}={name}" for number, name in enumerate(CLASSES))
    for words in (
        [recording(tmp_path / "named", dive, CLASSES)],
        [recording(tmp_path / "info", dive, numbers, True)],
        [bare, "--class-map", mapping],
    ):
        metrics = evaluate(*words, *topic)
        assert (metrics["map50"], metrics["recall"], metrics["missed_frames"]) == (pytest.approx(51 / 101), 0.5, 5)
        assert re.search("5 of 10 frames.*lowest recorded score is 0.60", " ".join(metrics["notes"]))


@pytest.mark.parametrize("dropped", [(), (0, 4, 5)])
@pytest.mark.parametrize(
    "stamps", [[0] * 8, [7] * 8, [1, 1, 2, 2, 3, 3, 4, 4], [1, 2, 3, 4] * 2], ids=["zero", "stuck", "coarse", "looped"]
)
def test_recorded_detections_find_their_frames_whatever_the_stamps(stamps, dropped, dive, tmp_path):
    with bag_file(tmp_path / "bag") as add:
        for index, stamp in enumerate(stamps):
            header, recorded = make_header(stamp * 10**9, ""), 10**18 + index * 10**8
            only_here = Detections.from_labels([[40 * index, 0, 40 * index + 30, 30]], ["echinus"])
            add("/camera/image", recorded, image_message(dive.image(0), header))
            add("/camera/ground_truth", recorded, detections_message(only_here, header))
            if index not in dropped:
                add("/camera/detections", recorded + 4 * 10**7, detections_message(only_here, header))
    result = evaluation.evaluate(tmp_path / "bag", detections=["/camera/detections"])
    assert (result.frames, result.models[0].precision, result.models[0].recall) == (8, 1, 1 - len(dropped) / 8)


def test_the_live_node_scores_the_same_and_drops_count_as_misses(ros, bag, evaluate):
    offline, live = evaluate(bag), evaluate(bag, "--live", "--rate", 0)
    assert live["live"]["dropped"] == 0 and live["live"]["latency_median_ms"] > 0
    assert live["map50_95"] == pytest.approx(offline["map50_95"], abs=2e-3)
    rushed = evaluate(bag, "--live", "--rate", 1000, "--backend", "torch", "--device", "cpu")
    assert rushed["frames"] == 15 and rushed["live"]["drop_rate"] > 0.3 and rushed["recall"] < 0.75 * offline["recall"]


def test_names_stay_text_in_the_report(dive, evaluate, tmp_path):
    hostile = "<script>document.title='x'</script> $\\frac{ 海胆"
    bag = recording(tmp_path / "<b>bag", dive, CLASSES)
    evaluate(bag, "--detections", "/other/detections", "--class-map", f"echinus={hostile.replace('=', ':')}")
    page = (tmp_path / "out/report.html").read_text()
    assert "<script" not in page and "&lt;script&gt;" in page and "&lt;b&gt;bag" in page
    assert all(link.startswith("data:") for link in re.findall(r'(?:src|href)="([^"]*)', page))
    if not (browser := shutil.which("chromium")):
        pytest.skip("Chromium is not installed")
    # The same page, without its ban on scripts and with one that asks the browser which pictures it could draw.
    probe = "<script>onload = () => document.title = [...document.images].map(i => +!!i.naturalWidth).join('')</script>"
    (tmp_path / "probe.html").write_text(re.sub("<meta http-equiv.*", probe, page))
    flags = [
        "--headless",
        "--disable-gpu",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--dump-dom",
    ]
    flags += [
        f"--user-data-dir={tmp_path / 'profile'}",
        "--host-resolver-rules=MAP * ~NOTFOUND",
        *["--no-sandbox"] * (os.geteuid() == 0),
    ]
    shown = subprocess.run(
        [browser, *flags, (tmp_path / "probe.html").as_uri()], capture_output=True, text=True, timeout=120
    ).stdout
    assert f"<title>{'1' * page.count('<img')}</title>" in shown


def test_the_reference_figures(data, evaluate, tmp_path):
    command("make-bag", data / "urpc2020", tmp_path / "valid")
    metrics = evaluate(tmp_path / "valid")
    assert metrics["frames"] == 800
    assert (metrics["map50"], metrics["map50_95"]) == (pytest.approx(0.763, abs=0.01), pytest.approx(0.422, abs=0.01))
