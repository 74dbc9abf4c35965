import cv2
import pytest
import torch
from support import MODELS, matched_share

from uw_perception import Detector
from uw_perception.inference.backends.cuda_graph import GraphRunner
from uw_perception.inference.backends.upgrade import RUNS_BEFORE_BUILDING
from uw_perception.sources.synthetic import SyntheticDive

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no NVIDIA GPU"),
    pytest.mark.timeout(900),
]


@pytest.fixture(scope="module")
def frames():
    dive = SyntheticDive(200, (1920, 1080))
    return [dive.image(i) for i in range(0, 200, 40)]


def assert_agrees(name, found, frames):
    expected = Detector.load(name, device="cpu", backend="torch").detect_batch(frames)
    assert min(matched_share(expected, found, iou=0.9), matched_share(found, expected, iou=0.9)) > 0.97


@pytest.mark.parametrize("precision", ["fp16", "fp32"])
@pytest.mark.parametrize("name", MODELS)
def test_the_plain_graph_follows_each_new_frame(name, precision, frames):
    detector = Detector.load(name, device="cuda", backend="cuda-graph", precision=precision)
    assert_agrees(name, [detector(frame) for frame in frames], frames)
    (runner,) = detector._runners.values()
    serving = getattr(runner, "serving", runner)
    assert isinstance(serving, GraphRunner) and serving._graph.captured is not None
    assert_agrees(name, detector.detect_batch(frames), frames)


@pytest.mark.parametrize("name", MODELS)
def test_compiling_beside_inference(name, frames):
    pytest.importorskip("triton")
    detector = Detector.load(name, device="cuda", backend="cuda-graph")
    (runner,) = detector._runners.values()
    plain = runner.serving
    for _ in range(RUNS_BEFORE_BUILDING):
        detector(frames[0])
    portrait = [cv2.rotate(frames[0], cv2.ROTATE_90_CLOCKWISE)]  # a new shape during the build
    assert_agrees(name, detector.detect_batch(portrait), portrait)
    detector.prepare((1920, 1080))
    assert runner.serving is not plain and detector.backend.problems == []
    assert_agrees(name, [detector(frame) for frame in frames], frames)
