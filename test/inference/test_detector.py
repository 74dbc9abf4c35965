import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from support import MODELS, matched_share

from uw_perception import Detector
from uw_perception.core.errors import BackendError, ConfigError, FrameError
from uw_perception.inference import devices
from uw_perception.inference.backends import selection
from uw_perception.inference.backends.base import cpu_onnx
from uw_perception.inference.detector import MAX_SHAPES
from uw_perception.networks.model_file import open_model
from uw_perception.sources.synthetic import SyntheticDive
from uw_perception.system.hardware import is_x86


@pytest.mark.parametrize("name", MODELS)
def test_every_back_end_here_agrees_with_torch(name):
    sizes = [(1920, 1080), (480, 640)] * 2
    images = [SyntheticDive(1, size, seed=seed).image(0) for seed, size in enumerate(sizes)]
    expected = Detector.load(name, device="cpu", backend="torch").detect_batch(images)
    for backend, precision in selection.candidates(open_model(name), "cpu", "auto", "auto")[:-1]:
        found = Detector.load(name, device="cpu", backend=backend, precision=precision).detect_batch(images)
        least = 1 if precision == "fp32" else 0.95
        assert min(matched_share(expected, found), matched_share(found, expected)) >= least, (backend, precision)


def test_the_default_back_end_is_the_fastest_kind(detector):
    on_cpu = ["openvino" if is_x86() else "onnxruntime"]
    assert detector.backend.name in (on_cpu if detector.device == "cpu" else ["tensorrt", "cuda-graph"])
    assert not detector.backend.problems


def test_other_processors_get_onnx_runtime(monkeypatch, detector):
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    assert selection.candidates(detector.model, "cpu", "auto", "auto")[0] == ("onnxruntime", "fp32")


def test_the_synthetic_dive_shows_real_detections(detector, dive):
    frames = range(0, 30, 5)
    assert matched_share([dive.truth(i) for i in frames], [detector(dive.image(i)) for i in frames], iou=0.5) > 0.7


def test_a_crowded_frame_loses_no_animals():
    crowd = SyntheticDive(1, (1280, 1280), spacing=50)
    truth = crowd.truth(0)
    assert len(truth) >= 300
    found = Detector.load(image_size=1280, max_detections=1000)(crowd.image(0))
    easy = truth[np.isin(truth.labels, ["echinus", "starfish"])]
    assert matched_share([easy], [found], iou=0.4) > 0.9
    assert len(Detector.load(image_size=1280, confidence=0.001)(crowd.image(0))) > 300


def test_thresholds_and_classes(dive):
    detector, image = Detector.load(), dive.image(0)
    everything = detector(image)
    assert (np.diff(everything.scores) <= 0).all()
    assert everything[-1].labels == everything.labels[-1:] and everything.labels[0] in repr(everything[0])
    detector.set_thresholds(confidence=0.7)
    assert detector(image).scores.tolist() == everything.scores[everything.scores > 0.7].tolist()
    detector.set_thresholds(confidence=0.25, classes=("ECHINUS",))
    assert detector(image).labels == ["echinus"] * everything.labels.count("echinus") != []
    detector.set_thresholds(classes=(), max_detections=2)
    assert detector(image).labels == everything.labels[:2]
    detector.set_thresholds(confidence=1)
    assert len(detector(image)) == 0
    with pytest.raises(ConfigError, match="no class urchin; it has holothurian, echinus"):
        detector.set_thresholds(classes=("urchin",))


@pytest.mark.parametrize("size", [(1, 1), (2, 900), (900, 2), (320, 33), (320, 448)])
def test_boxes_stay_inside_any_frame(dive, size):
    detector = Detector.load(backend="onnxruntime", device="cpu", image_size=320, confidence=0.001)
    xyxy = detector(cv2.resize(dive.image(0), size)).xyxy
    assert (xyxy >= 0).all() and (xyxy <= size * 2).all() and (xyxy[:, 2:] > xyxy[:, :2]).all()


def test_only_the_latest_shapes_stay_loaded():
    detector = Detector.load(device="cpu", image_size=224)
    if not detector.backend.builds_slowly:
        pytest.skip("this back end does not tell which shapes it has")
    sizes = [*((224, 32 * n) for n in range(1, 8)), *((32 * n, 224) for n in range(1, 7))]
    for width, height in sizes:
        detector(np.zeros((height, width, 3), np.uint8))
    assert [detector.would_stall(size) for size in sizes] == [True] + [False] * MAX_SHAPES


def test_views_threads_and_batches_give_the_same_boxes(detector, dive):
    images = [dive.image(i) for i in range(8)]
    expected = [detector(image) for image in images]
    np.testing.assert_array_equal(detector(images[0][..., ::-1].copy()[..., ::-1]).xyxy, expected[0].xyxy)
    with ThreadPoolExecutor(4) as pool:
        assert matched_share(expected, list(pool.map(detector, images)), iou=0.97) == 1
    if detector.device == "cpu":  # where a batch is spread over the cores, and must not change a digit
        assert [list(found) for found in detector.detect_batch(images[:7])] == [list(found) for found in expected[:7]]
    batching = Detector.load(backend="torch", device="cpu")
    singly = batching.detect_batch(images)
    batching.backend.batch_size = 3
    assert matched_share(singly, batching.detect_batch(images), iou=0.999) == 1


@pytest.mark.parametrize(
    "image", [None, "a.jpg", np.zeros((4, 4), np.uint8), np.zeros((4, 4, 3)), np.zeros((0, 4, 3), np.uint8)]
)
def test_wrong_arrays_are_explained(detector, image):
    with pytest.raises(FrameError, match="uint8 BGR"):
        detector(image)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": "gpu"}, "Unknown device"),
        ({"device": "cpu", "precision": "fp16"}, "These do"),
        ({"backend": "tvm"}, "These do"),
        ({"image_size": 8}, "image_size"),
        ({"confidence": 25}, "between 0 and 1"),
    ],
)
def test_wrong_options_are_explained(options, message):
    with pytest.raises(ConfigError, match=message):
        Detector.load(**options)


def test_an_absent_gpu_is_an_error():
    with pytest.raises(BackendError, match="choose the device cpu"):
        Detector.load(device=f"cuda:{devices.nvidia_gpu_count()}")


def test_nan_is_never_returned_and_brings_fp32(dive, monkeypatch):
    detector = Detector.load(device="cpu", image_size=512)
    if detector.backend.precision == "fp32":
        pytest.skip("this processor has no reduced precision")
    runner = detector.backend.runner((1, 288, 512))
    broken = tuple(np.full_like(output, np.nan) for output in runner.run())
    monkeypatch.setattr(runner, "run_first", lambda _: broken)  # as a faulty device would
    monkeypatch.setattr(detector.backend, "runner", lambda _: runner)
    assert len(detector(dive.image(0))) > 3
    assert detector.backend.precision == "fp32" and "gave NaN" in detector.backend.problems[0]


def test_auto_passes_over_a_back_end_that_disagrees(monkeypatch):
    if not is_x86():
        pytest.skip("OpenVINO is not used here")

    monkeypatch.setattr(
        "uw_perception.inference.backends.openvino_cpu.cpu_onnx",
        lambda _, int8: cpu_onnx(open_model("yolov8n"), int8=False),
    )
    detector = Detector.load(device="cpu")
    assert detector.backend.name == "onnxruntime" and "from the reference" in detector.backend.problems[0]
    with pytest.raises(BackendError, match="No back end works"):
        Detector.load(device="cpu", backend="openvino")


def load_in_new_process(cache):
    code = (
        "import sys, numpy, uw_perception\n"
        "sys.addaudithook(lambda event, _: event.startswith('socket.') and print('NETWORK', event))\n"
        "print(len(uw_perception.Detector.load(device='cpu')(numpy.zeros((360, 640, 3), 'uint8'))))\n"
        "print([name for name in ('torch', 'ultralytics', 'openvino_telemetry') if name in sys.modules])"
    )
    done = subprocess.run(
        [sys.executable, "-c", code],
        env=os.environ | {"UW_PERCEPTION_CACHE": str(cache)},
        capture_output=True,
        text=True,
    )
    assert done.stdout == "0\n[]\n", done.stderr
    return done.stderr


def test_the_cpu_needs_no_torch_or_network_and_mends_its_cache(tmp_path):
    assert load_in_new_process(tmp_path) == ""
    for entry in tmp_path.iterdir():
        entry.write_bytes(entry.read_bytes()[:1000])
    assert "damaged; building it again" in load_in_new_process(tmp_path)
    assert load_in_new_process(tmp_path) == ""


def test_no_writable_cache(tmp_path):
    (tmp_path / "file").touch()
    assert "Set UW_PERCEPTION_CACHE" in load_in_new_process(tmp_path / "file" / "cache")


DROPPING_MODELS = """
import ctypes, gc, signal, threading, uw_perception
def signal_stack():
    stack = (ctypes.c_size_t * 3)()
    ctypes.CDLL(None).sigaltstack(None, stack)
    return stack[0]
signal.signal(signal.SIGUSR1, lambda *_: print("handled"))
before = signal_stack()
models = [uw_perception.Detector.load(name, device="cpu") for name in ("dsw-yolov8n", "yolov8n", "yolov8n")]
elsewhere = threading.Thread(target=models.pop)
elsewhere.start()
elsewhere.join()
while models:
    del models[0]
    gc.collect()
    signal.raise_signal(signal.SIGUSR1)
print(signal_stack() == before)
"""


def test_dropping_models_in_any_order_leaves_the_signal_stack_alone():
    printed = subprocess.check_output([sys.executable, "-c", DROPPING_MODELS], text=True)
    assert printed.split() == ["handled", "handled", "True"]
