"""The GPU back ends' own code, under emulated CUDA graphs and a stand-in for TensorRT."""

import gc
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import cv2
import emulated_gpu
import numpy as np
import psutil
import pytest
import torch
from support import MODELS, matched_share, wait_until

from uw_perception import Detector
from uw_perception.core.errors import BackendError, UnsupportedError
from uw_perception.inference import devices, graph_pool
from uw_perception.inference.backends import selection
from uw_perception.inference.backends.cuda_graph import CudaGraphBackend
from uw_perception.inference.backends.plain_torch import TorchBackend
from uw_perception.inference.backends.upgrade import RUNS_BEFORE_BUILDING
from uw_perception.networks import compiled
from uw_perception.networks.deploy import Deployed
from uw_perception.networks.model_file import open_model
from uw_perception.selftest import training
from uw_perception.selftest.backends import check_backend, reference

TINY = Path(__file__).parents[2] / "stored/version_1/best.safetensors"
SMALL = {"device": "cpu", "precision": "fp32", "image_size": 256}


@pytest.fixture(autouse=True)
def builder(monkeypatch, tmp_path):
    """Install the emulation, and return the folder that steers the stand-in's builds."""
    emulated_gpu.install(monkeypatch)
    monkeypatch.setenv("EMULATED_TENSORRT", str(tmp_path))
    yield tmp_path
    (tmp_path / "hold").unlink(missing_ok=True)
    for engine in Path(os.environ["UW_PERCEPTION_CACHE"]).glob("*.engine"):
        engine.unlink()


@pytest.fixture
def plain_graphs(monkeypatch):
    monkeypatch.setattr(CudaGraphBackend, "can_build", lambda self: False)


@pytest.fixture(scope="module")
def frames(dive):
    return [dive.image(index) for index in (0, 14, 29)]


@pytest.fixture(scope="module")
def expected(frames):
    return Detector.load(backend="torch", **SMALL).detect_batch(frames)


def assert_same(expected, found):
    assert min(matched_share(expected, found, iou=0.99), matched_share(found, expected, iou=0.99)) == 1


def start_build(detector, frame, builder):
    """Serve frames until a build is held up, and return its process."""
    (builder / "hold").touch()
    for _ in range(RUNS_BEFORE_BUILDING):
        detector(frame)
    wait_until((builder / "building").exists)
    return psutil.Process(int((builder / "building").read_text()))


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("name", MODELS)
def test_a_graph_follows_each_new_frame(name, frames, plain_graphs):
    detector = Detector.load(name, backend="cuda-graph", **SMALL)
    detector.backend.batch_size = 2
    expected, before = Detector.load(name, backend="torch", **SMALL).detect_batch(frames), next(emulated_gpu.replays)
    assert_same(expected, [detector(frame) for frame in frames])
    assert_same(expected, detector.detect_batch(frames))
    assert next(emulated_gpu.replays) - before - 1 == 3 + 2


def test_fp16_passes_the_check_and_a_nearest_pixel_sampler_does_not(monkeypatch, plain_graphs):
    assert Detector.load(device="cpu", backend="cuda-graph", precision="fp16").backend.problems == []
    sample = torch.nn.functional.grid_sample
    monkeypatch.setattr(torch.nn.functional, "grid_sample", lambda *args, **kw: sample(*args, mode="nearest", **kw))
    with pytest.raises(BackendError, match="differ from the reference"):
        Detector.load(backend="cuda-graph", **SMALL)


def test_a_dropped_detector_frees_its_graphs_without_a_collection(frames):
    gc.collect()
    gc.disable()
    try:
        detector = Detector.load(backend="tensorrt", **SMALL)
        detector(frames[0])
        assert len(emulated_gpu.live_graphs) == 2
        del detector
        assert not emulated_gpu.live_graphs
    finally:
        gc.enable()


def test_a_graph_that_is_dropped_during_a_capture_is_freed_after_it():
    pool, total = graph_pool.GraphPool(torch.cuda.Stream()), torch.zeros(1)
    first, second = [graph_pool.Graph()], graph_pool.Graph()
    pool.launch(first[0], lambda: total.add_(1))
    alive = len(emulated_gpu.live_graphs)
    pool.launch(second, lambda: (first.clear(), total.add_(10 * (not gc.isenabled()))))
    assert (total.item(), len(emulated_gpu.live_graphs), gc.isenabled()) == (11, alive, True)


def test_work_is_done_eagerly_while_another_thread_loads():
    pool, graph, total = graph_pool.GraphPool(torch.cuda.Stream()), graph_pool.Graph(), torch.zeros(1)
    with graph_pool.outside_captures():
        pool.launch(graph, lambda: total.add_(1))
    assert (total.item(), graph.captured) == (1, None)
    pool.launch(graph, lambda: total.add_(1))
    assert total.item() == 2 and graph.captured is not None


def test_the_graphs_memory_is_bounded_however_many_shapes_come(monkeypatch, frames, expected, plain_graphs):
    gc.collect()
    monkeypatch.setattr(graph_pool, "MAX_POOL_BYTES", 0)
    detector = Detector.load(backend="cuda-graph", **SMALL)
    largest = emulated_gpu.reserved_bytes()  # the test frame's graph, at 640 pixels
    for size in [(256, 32 * n) for n in range(3, 9)] + [(32 * n, 256) for n in range(3, 8)]:
        detector(cv2.resize(frames[0], size))
        assert emulated_gpu.reserved_bytes() <= 2.3 * largest
    assert len(emulated_gpu.live_graphs) < 11
    assert_same(expected, [detector(frame) for frame in frames])


def test_frames_and_new_shapes_are_served_during_a_build_and_the_engine_then_takes_over(builder, frames, expected):
    detector = Detector.load(backend="tensorrt", **SMALL)
    build = start_build(detector, frames[0], builder)
    assert build.pid != os.getpid() and build.nice() > psutil.Process().nice()
    preparing = threading.Thread(target=detector.prepare, args=[(640, 360)])
    preparing.start()
    assert_same(expected, [detector(frame) for frame in frames])
    assert len(detector(cv2.rotate(frames[0], cv2.ROTATE_90_CLOCKWISE)))
    (builder / "hold").unlink()
    preparing.join()
    assert detector.backend.problems == []
    detector.backend._network.members = None  # the plain graph's layers, which only the engine can do without
    for runner in detector._runners.values():
        runner.serving._graph.clear()
    assert_same(expected, [detector(frame) for frame in frames])


def test_an_engine_is_cached_and_later_builds_get_the_timings_and_a_bounded_workspace(builder):
    def build(size_wh):
        (builder / "settings").unlink(missing_ok=True)
        detector = Detector.load(TINY, backend="tensorrt", **SMALL)
        detector.prepare(size_wh)
        assert detector.backend.problems == []
        return [int(word) for path in builder.glob("settings") for word in path.read_text().split()]

    workspace, timings = build((640, 360))
    assert (workspace, build((640, 360)), build((360, 640))) == (2**30, [], [2**30, timings + 1])


@pytest.mark.parametrize(("fault", "cause"), [("fail", "could not build"), ("nearest", "differ from the reference")])
def test_a_bad_engine_is_not_used_even_if_no_frame_has_come(builder, frames, expected, fault, cause):
    (builder / fault).touch()
    detector = Detector.load(backend="tensorrt", **SMALL)
    detector.prepare((640, 360))
    (problem,) = detector.backend.problems
    assert "TensorRT engine is not used" in problem and cause in problem
    assert_same(expected, [detector(frame) for frame in frames])


def test_nan_during_a_build_brings_fp32_at_once_and_ends_the_build(builder, frames):
    detector = Detector.load(TINY, device="cpu", backend="tensorrt", precision="fp16")
    build = start_build(detector, frames[0], builder)
    next(detector.backend._network.parameters()).fill_(np.nan)
    detector(frames[0])
    assert str(detector.backend) == "tensorrt fp32 on cpu" and (builder / "hold").exists()
    wait_until(lambda: has_ended(build))


PROGRAM = """
import signal, sys, numpy, pytest, emulated_gpu
signal.signal(signal.SIGINT, signal.default_int_handler)
from uw_perception import Detector
emulated_gpu.install(pytest.MonkeyPatch())
detector = Detector.load(sys.argv[1], device="cpu", backend="tensorrt", precision="fp32")
for _ in range(12):
    detector(numpy.zeros((64, 64, 3), "uint8"))
input()
"""


@pytest.mark.parametrize(("ending", "status"), [(None, 0), (signal.SIGINT, -2), (signal.SIGKILL, -9)])
def test_a_program_that_ends_during_a_build_takes_the_build_with_it(builder, ending, status):
    (builder / "hold").touch()
    with subprocess.Popen([sys.executable, "-c", PROGRAM, TINY], stdin=subprocess.PIPE, text=True) as program:
        wait_until((builder / "building").exists)
        build = psutil.Process(int((builder / "building").read_text()))
        if ending:
            program.send_signal(ending)
        else:
            print(file=program.stdin, flush=True)
        assert program.wait(15) == status
    wait_until(lambda: has_ended(build))


def test_the_node_serves_during_a_build_and_ends_cleanly_in_it(bench, builder, frames):
    from ros_bench import Feed

    (builder / "hold").touch()
    words = f"node --ros-args -r __ns:={bench.namespace} -p device:=cpu -p precision:=fp32 -p image_size:=256"
    node, feed = bench.spawn(sys.executable, "-m", "emulated_gpu", *words.split()), Feed(bench, frames[0])
    bench.until((builder / "building").exists, feed.send)
    build = psutil.Process(int((builder / "building").read_text()))
    assert feed.answer().detections
    assert bench.status(lambda status: "backend" in status)["backend"] == "tensorrt fp32 on cpu"
    node.send_signal(signal.SIGINT)
    assert node.wait(15) == 0 and has_ended(build) and "Traceback" not in bench.log


@pytest.mark.parametrize("wrong", [False, True])
def test_the_doctor_builds_the_engine_and_names_a_wrong_one(builder, wrong):
    if wrong:
        (builder / "nearest").touch()
    result = check_backend("dsw-yolov8n", 256, "cpu", "tensorrt", "fp32", reference("dsw-yolov8n", 256))
    assert result.error < 1e-4 and result.shared == result.boxes > 0
    assert ["TensorRT engine is not used" in fault for fault in result.faults] == [True] * wrong


def test_the_doctor_finds_a_back_end_that_computes_another_network():
    result = check_backend("yolov8n", 256, "cpu", "torch", "fp32", reference("dsw-yolov8n", 256))
    assert result.error > 0.03 and "differ from plain torch's" in result.faults[0]


def test_the_doctor_compares_graphed_training_with_eager(monkeypatch):
    monkeypatch.setattr(training, "uses_graphs", lambda device: True)
    monkeypatch.setattr(training, "IMAGE_SIZE", 96)
    text, faults = training.check_training("yolov8n", "cpu")
    graphed, eager = re.findall(r"to ([\d.]+)", text)
    assert graphed == eager and faults == []


needs_inductor = pytest.mark.skipif(
    not (compiled.is_available() and shutil.which("g++")),
    reason="saving compiled kernels needs torch 2.8, and on a CPU g++",
)


@needs_inductor
def test_a_graph_is_compiled_in_a_child_and_takes_over(monkeypatch, frames):
    monkeypatch.setattr(CudaGraphBackend, "can_build", lambda self: True)
    options = {"device": "cpu", "precision": "fp32", "confidence": 0.001}
    detector = Detector.load(TINY, backend="cuda-graph", **options)
    (runner,) = detector._runners.values()
    plain = runner.serving
    detector.prepare((640, 360))
    assert detector.backend.problems == [] and runner.serving is not plain
    for frame in frames:
        wanted = Detector.load(TINY, backend="torch", **options)(frame)
        np.testing.assert_allclose(detector(frame).scores, wanted.scores, atol=1e-5)
        assert len(wanted)


@needs_inductor
@pytest.mark.parametrize("name", MODELS)
def test_freezing_leaves_no_work_that_depends_on_the_weights_alone(name, frames):
    network, canvas = Deployed(open_model(name)), torch.from_numpy(frames[0][None, :96, :160].copy())
    with torch.no_grad():
        module, constants = compiled.freeze(network, torch.zeros_like(canvas))
        torch.testing.assert_close(module(canvas, *constants), network(canvas))
    _, *weights = module.graph.find_nodes(op="placeholder")
    inputs = [set(node.all_input_nodes) for node in module.graph.nodes]
    assert weights and not any(one and one.issubset(weights) for one in inputs)


@pytest.fixture
def gpu_that_raises(monkeypatch):
    def pretend(message):
        def ones(*shape, device):
            raise RuntimeError(f"CUDA error: {message}\nCUDA kernel errors might be reported asynchronously.")

        monkeypatch.setattr(devices, "_ask_driver", lambda: (0, 1))
        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch, "ones", ones)

    return pretend


def test_auto_leaves_a_gpu_that_torch_has_no_kernels_for_and_says_so(gpu_that_raises):
    gpu_that_raises("no kernel image is available for execution on the device")
    detector = Detector.load(backend="onnxruntime")
    assert detector.device == "cpu" and "has no kernels for this GPU" in detector.backend.problems[0]
    with pytest.raises(UnsupportedError, match="has no kernels"):
        Detector.load(device="cuda")


@pytest.mark.parametrize("device", ["auto", "cuda"])
@pytest.mark.parametrize("message", ["CUDA-capable device(s) is/are busy or unavailable", "out of memory"])
def test_a_busy_gpu_is_no_mistake_and_no_reason_to_take_the_cpu(gpu_that_raises, device, message):
    gpu_that_raises(message)
    with pytest.raises(BackendError, match="busy or recovering") as caught:
        Detector.load(device=device)
    assert not isinstance(caught.value, UnsupportedError)


def test_plain_torch_on_a_gpu_is_checked_too(monkeypatch):
    other = open_model("yolov8n")
    build = TorchBackend.__init__

    def wrong_weights(self, model, device, precision):
        build(self, other, "cpu", precision)
        self.model = model

    monkeypatch.setattr(TorchBackend, "__init__", wrong_weights)
    with pytest.raises(BackendError, match="differ from the reference"):
        selection.first_that_agrees(open_model("dsw-yolov8n"), "cuda:0", [("torch", "fp32")], [])
