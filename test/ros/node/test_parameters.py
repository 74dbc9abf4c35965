"""The node's parameters and lifecycle, over real DDS: they tell the truth, and no order of events ends the process."""

import os
import random
import signal
import sys

import psutil
import pytest

pytest.importorskip("rclpy", reason="ROS is not installed")

from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import GetState
from ros_bench import Feed
from support import matched_share

from uw_perception import Detector, FrameProcessor
from uw_perception.messages.detections import detections_from_message

OK, WARN = range(2)
CONFIGURE, CLEANUP, ACTIVATE, DEACTIVATE = (
    getattr(Transition, f"TRANSITION_{name}") for name in ("CONFIGURE", "CLEANUP", "ACTIVATE", "DEACTIVATE")
)

# The real node. While the file `hold` exists, a load waits in a child process, as it does with a cold cache. While
# `busy` exists, the device fails.
STEERED = """
import os, sys
from uw_perception import Detector
from uw_perception.cli.main import main
from uw_perception.inference.backends import selection
from uw_perception.system.subprocesses import call_with_torch
load, check = Detector.load, selection._checked_runner
def held_load(**options):
    print("loading", options["model"], options["image_size"], flush=True)
    if os.path.exists("hold"):
        call_with_torch("os:system", "while [ -e hold ]; do sleep 0.05; done")
    return load(**options)
def busy_check(backend):
    if os.path.exists("busy"):
        raise RuntimeError("CUDA error: all CUDA-capable devices are busy or unavailable")
    return check(backend)
Detector.load, selection._checked_runner = held_load, busy_check
sys.exit(main(["node", "--ros-args", "-r", *sys.argv[1:]]))
"""


@pytest.fixture
def start(bench, tmp_path):
    return lambda *words: bench.spawn(sys.executable, "-c", STEERED, f"__ns:={bench.namespace}", *words, cwd=tmp_path)


@pytest.fixture
def loading(bench, start, dive, tmp_path):
    """A node that serves the default model while it loads another."""
    node, feed = start(), Feed(bench, dive.image(0))
    feed.answer()
    (tmp_path / "hold").touch()
    assert bench.set_parameter("model", "yolov8n").successful
    bench.until(psutil.Process(node.pid).children)
    return node, feed, tmp_path / "hold"


def settled(bench, feed):
    return bench.status(lambda status: status.get("loading") == "", feed.send)


def test_the_model_changes_live_and_a_bad_one_is_refused(bench, dive, tmp_path):
    def model():
        return bench.get_parameters("model")[0]

    bench.start_node()
    feed = Feed(bench, dive.image(0))
    feed.answer()
    assert "no such file" in bench.set_parameter("model", "absent").reason
    (tmp_path / "bad.pt").write_bytes(b"half a download")
    assert bench.set_parameter("model", str(tmp_path / "bad.pt")).successful
    assert feed.answer().detections  # while it loads
    refusal = bench.status(lambda s: "refused" in s["message"], feed.send)
    assert (refusal["level"], refusal["model"], model()) == (
        WARN,
        "dsw-yolov8n",
        "dsw-yolov8n",
    ) and "truncated" in refusal["message"]
    assert bench.set_parameter("model", "yolov8-mu").successful
    bench.status(lambda s: s["model"] == "yolov8-mu" and s["level"] == OK, feed.send)
    assert feed.answer().detections and model() == "yolov8-mu"


def test_the_last_request_wins_when_it_goes_back_to_the_serving_model(bench, loading):
    node, feed, hold = loading
    assert bench.status(lambda status: True)["loading"] == "yolov8n"
    assert bench.set_parameter("model", "dsw-yolov8n").successful
    bench.until(lambda: not psutil.Process(node.pid).children())
    hold.unlink()
    bench.spin(2)
    status = settled(bench, feed)
    assert [status["model"], *bench.get_parameters("model")] == ["dsw-yolov8n"] * 2 and "refused" not in bench.log


def test_a_request_during_a_load_replaces_it_and_thresholds_do_not_wait(bench, loading):
    _, feed, hold = loading
    assert all(result.successful for result in bench.set_parameters(model="yolov8-mu", confidence=1.0))
    assert feed.answer().detections == []
    hold.unlink()
    assert settled(bench, feed)["model"] == "yolov8-mu" and feed.answer().detections == []


def test_a_model_and_its_size_in_one_request_load_once(bench, start, dive):
    start()
    feed = Feed(bench, dive.image(0))
    feed.answer()
    assert all(result.successful for result in bench.set_parameters(model="yolov8n", image_size=320))
    status = settled(bench, feed)
    assert (status["model"], status["image_size"], bench.log.count("loading yolov8n")) == ("yolov8n", "320", 1)


def test_a_refused_change_is_withdrawn_whole(bench, dive):
    bench.start_node(classes="echinus")
    feed = Feed(bench, dive.image(0))
    feed.answer()
    assert all(result.successful for result in bench.set_parameters(model="yolov8n", image_size=320, classes="shark"))
    assert "no class shark" in bench.status(lambda status: "refused" in status["message"], feed.send)["message"]
    assert bench.get_parameters("model", "image_size", "classes") == ["dsw-yolov8n", 0, ["echinus"]]
    assert set(detections_from_message(feed.answer()).labels) == {"echinus"}


def test_a_parameter_cannot_be_deleted(bench):
    bench.start_node()
    assert "cannot be deleted" in bench.set_parameter("classes", None).reason
    assert bench.set_parameter("classes", "echinus").successful


def test_a_cleanup_during_a_load_keeps_the_change_and_the_track_ids_go_on(bench, loading):
    node, feed, hold = loading
    before = [int(detection.id) for detection in feed.answer().detections]
    assert bench.change_state(DEACTIVATE) and bench.change_state(CLEANUP)
    assert bench.call(GetState, "get_state").current_state.label == "unconfigured"
    assert not psutil.Process(node.pid).children()
    hold.unlink()
    assert bench.change_state(CONFIGURE) and bench.change_state(ACTIVATE)
    assert settled(bench, feed)["model"] == "yolov8n"
    assert min(int(detection.id) for detection in feed.answer().detections) > max(before)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_during_a_change_ends_the_node_cleanly(bench, loading, number):
    node = loading[0]
    children = psutil.Process(node.pid).children()
    node.send_signal(number)
    assert node.wait(15) == 0 and "Traceback" not in bench.log
    assert not any(child.is_running() for child in children)


def test_ctrl_c_during_the_first_load_ends_the_node_cleanly(bench, start, tmp_path):
    (tmp_path / "hold").touch()
    node = start()
    bench.until(psutil.Process(node.pid).children)
    node.send_signal(signal.SIGINT)
    assert node.wait(15) == 0 and "Traceback" not in bench.log and "ERROR" not in bench.log


def test_a_busy_device_gives_the_status_that_is_retried(bench, start, tmp_path):
    (tmp_path / "busy").touch()
    assert start("-p", "backend:=onnxruntime").wait(60) == 1 and "busy or unavailable" in bench.log


def test_other_nodes_parameters_only_bring_a_warning(bench, tmp_path):
    (tmp_path / "shared.yaml").write_text("/**:\n  ros__parameters:\n    depth_topic: sonar\n")
    code = "from uw_perception.cli.main import detector; detector()"
    words = f"--ros-args -r __ns:={bench.namespace} -p image_topic:=/sonar --params-file shared.yaml"
    bench.spawn(sys.executable, "-c", code, *words.split(), cwd=tmp_path)
    bench.status(lambda status: "backend" in status)
    assert "Write depth_topics" in bench.log and "Write image_topics" in bench.log


VALUES = {
    "model": ["dsw-yolov8n", "yolov8n", "yolov8n", "absent"],
    "backend": ["auto", "onnxruntime", "onnxruntime", "tensorrt"],
    "image_size": [0, 320, 320, 8],
    "confidence": [0.25, 0.4, 7.0, "high"],
    "classes": ["", "echinus", ["echinus", "starfish"], "shark"],
    "annotated_size": [320, 640, None],
    "reliability": ["auto", "reliable"],
}
WORKING = {"model": "yolov8n", "backend": "auto", "image_size": 320, "classes": ""}


@pytest.mark.parametrize("seed", range(int(os.environ.get("UW_PERCEPTION_TEST_SEEDS", 3))))
def test_random_parameters_transitions_and_signals(bench, dive, seed):
    rng, node, feed = random.Random(seed), bench.start_node(device="cpu"), Feed(bench, dive.image(0))
    feed.answer()
    ids_before, ids_now = set(), set()

    def state():
        return bench.call(GetState, "get_state").current_state.label

    def stir():
        feed.send()
        if (action := rng.random()) < 0.55:
            bench.set_parameters(**{name: rng.choice(VALUES[name]) for name in rng.sample(sorted(VALUES), 2)})
        elif action < 0.85:
            bench.change_state(rng.choice([CONFIGURE, CLEANUP, ACTIVATE, DEACTIVATE, 99]))
        else:
            for number in (signal.SIGSTOP, signal.SIGCONT, signal.SIGWINCH):
                node.send_signal(number)
        bench.spin(rng.choice([0, 0, 0.05, 0.3]))

    for _ in range(3):
        for _ in range(15):
            stir()
        if state() == "unconfigured" and not bench.change_state(CONFIGURE):
            assert all(result.successful for result in bench.set_parameters(**WORKING))
            assert bench.change_state(CONFIGURE)
        assert state() == "active" or bench.change_state(ACTIVATE)
        status = settled(bench, feed)
        said = dict(zip([*WORKING, "confidence"], bench.get_parameters(*WORKING, "confidence"), strict=True))
        meant = Detector.load(device="cpu", **said | {"classes": said["classes"] or ()})
        assert (status["model"], status["backend"]) == (said["model"], str(meant.backend))
        expected, found = FrameProcessor(meant).process(dive.image(0), 0), detections_from_message(feed.answer())
        assert len(found) == len(expected) and matched_share([expected], [found], above=0, iou=0.99) == 1
        ids_before, ids_now = ids_now, {int(detection.id) for detection in feed.heard[-1].detections}
        assert ids_now & ids_before or min(ids_now) > max(ids_before, default=0)

    for _ in range(3):
        stir()
    bench.set_parameters(model="yolov8n", image_size=rng.choice([256, 288, 352]))
    bench.spin(rng.uniform(0, 0.5))
    node.send_signal(rng.choice([signal.SIGINT, signal.SIGTERM]))
    assert node.wait(30) == 0 and "Traceback" not in bench.log
