import json
import os
import shutil

import numpy as np
import pytest
import safetensors.numpy
import torch
from support import CLASSES

from uw_perception import Detector
from uw_perception.core.errors import ModelError
from uw_perception.inference.backends.plain_torch import TorchBackend
from uw_perception.inference.postprocess import decode_boxes
from uw_perception.networks.architecture import checked_table
from uw_perception.networks.model_file import open_model, shipped_models
from uw_perception.networks.network import load_network
from uw_perception.networks.stock import DetectionModel
from uw_perception.networks.ultralytics_file import convert
from uw_perception.system.subprocesses import torch_process


@pytest.fixture(scope="module", autouse=True)
def one_converter():
    with torch_process():
        yield


def save_checkpoint(path, network, **extra):
    """As Ultralytics' trainer saves one."""
    torch.save({"model": None, "ema": network.half(), "train_args": {"imgsz": 320}, **extra}, path)
    return network.float()


def lively(network):
    """Fresh networks give the same output for any picture, until their BN statistics are measured."""
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
    with torch.no_grad():
        network.train()(torch.rand(4, 3, 160, 160))
    return network.eval()


@pytest.mark.parametrize(("config", "classes"), [("yolov8n.yaml", 80), ("yolo11n.yaml", 1), ("yolo26n.yaml", 80)])
@torch.no_grad()
def test_ultralytics_checkpoints_compute_what_ultralytics_does(tmp_path, config, classes):
    torch.manual_seed(0)
    network = lively(DetectionModel(config, nc=classes, verbose=False))
    network.names = {i: f"étoile {i}" for i in range(classes)}
    network = save_checkpoint(tmp_path / "best.pt", network)
    model = open_model(tmp_path / "best.pt")
    assert (model.class_names, model.image_size) == (tuple(network.names.values()), 320)

    runner = TorchBackend(model, "cpu", "fp32").runner((1, 128, 160))
    runner.canvas[:] = np.random.default_rng(0).integers(0, 256, runner.canvas.shape)
    boxes, logits = runner.run()
    expected = network(torch.from_numpy(runner.canvas).flip(3).permute(0, 3, 1, 2) / 255)[0][0].T
    xyxy = decode_boxes(boxes[0], np.arange(len(expected)), (128, 160), model.strides)
    np.testing.assert_allclose(
        np.hstack([(xyxy[:, :2] + xyxy[:, 2:]) / 2, xyxy[:, 2:] - xyxy[:, :2]]), expected[:, :4], atol=0.1
    )
    np.testing.assert_allclose(torch.from_numpy(logits[0]).sigmoid(), expected[:, 4:], rtol=0.01, atol=1e-6)
    exported = Detector.load(tmp_path / "best.pt", device="cpu", precision="fp32", confidence=0)
    assert not exported.backend.problems
    assert len(exported(np.zeros((200, 90, 3), np.uint8))) > 0


def test_a_trained_checkpoint_detects_like_its_model_file(tmp_path, dive):
    network = DetectionModel("yolov8n.yaml", nc=4, verbose=False)
    network.load_state_dict(load_network(open_model("yolov8n")).state_dict())
    network.names = dict(enumerate(CLASSES))
    save_checkpoint(tmp_path / "best.pt", network, train_args={"imgsz": 640})
    ours, theirs = (Detector.load(name, backend="torch")(dive.image(0)) for name in ("yolov8n", tmp_path / "best.pt"))
    assert len(ours) > 3 and theirs.labels == ours.labels
    np.testing.assert_allclose(theirs.xyxy, ours.xyxy, atol=0.5)


class Call:
    def __init__(self, function, *arguments):
        self.reduced = function, arguments

    def __reduce__(self):
        return self.reduced


def test_no_pickled_code_runs(tmp_path):
    marker = tmp_path / "ran"
    calls = [Call(os.mkdir, str(marker)), Call(exec, f"open({str(marker)!r}, 'w')"), Call(torch.save, 1, str(marker))]
    for call, message in zip(calls, ["foreign code", "foreign code", "not an Ultralytics checkpoint"], strict=True):
        torch.save({"model": call}, tmp_path / "bad.pt")
        with pytest.raises(ModelError, match=message):
            open_model(tmp_path / "bad.pt")
    network = DetectionModel("yolov8n.yaml", verbose=False)
    network.yaml["activation"] = f"open({str(marker)!r}, 'w')"
    save_checkpoint(tmp_path / "bad.pt", network)
    with pytest.raises(ModelError, match="activation"):
        open_model(tmp_path / "bad.pt")
    assert not marker.exists()


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([-1, 1, "Segment", ["nc", 32, 256]], "segmentation"),
        ([-1, 1, "Pose26", ["nc"]], "pose"),
        ([-1, 1, "TorchVision", [512, "resnet18"]], "not a stock layer"),
        ([-1, 10**6, "C2f", [64]], "unsupported arguments"),
        ([-1, 1, "Conv", [10**9]], "unsupported arguments"),
        ([-1, 1, "Conv", [64]], "detection head"),
        ([-1, 1], "malformed"),
    ],
)
def test_other_networks_are_refused(row, message):
    with pytest.raises(ModelError, match=message):
        checked_table({"backbone": [], "head": [row]})


def test_a_real_segmentation_checkpoint_is_refused(tmp_path):
    from ultralytics.nn.tasks import SegmentationModel

    save_checkpoint(tmp_path / "seg.pt", SegmentationModel("yolov8n-seg.yaml", verbose=False))
    with pytest.raises(ModelError, match="segmentation model"):
        convert(tmp_path / "seg.pt", tmp_path / "out.safetensors")


def test_damaged_files_are_explained(tmp_path):
    whole = shipped_models()["yolov8n"].read_bytes()
    torch.save({"model": torch.zeros(1000)}, tmp_path / "whole.pt")
    cases = {
        "cut.safetensors": (whole[:100_000], "truncated"),
        "empty.safetensors": (b"", "truncated"),
        "cut.pt": ((tmp_path / "whole.pt").read_bytes()[:2000], "truncated"),
        "pointer.pt": (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
        "bare.safetensors": (safetensors.numpy.save({"w": np.zeros(1)}), "no architecture"),
        "future.safetensors": (
            safetensors.numpy.save({}, {"uw_perception": json.dumps({"format_version": 99})}),
            "Upgrade",
        ),
    }
    for name, (content, message) in cases.items():
        (tmp_path / name).write_bytes(content)
        with pytest.raises(ModelError, match=message):
            open_model(tmp_path / name)
    with pytest.raises(ModelError, match=r"no such file.*yolov8-mu"):
        open_model("yolov8mu")


def test_a_file_replaced_after_opening_cannot_poison_the_cache(tmp_path):
    model = open_model(shutil.copy(shipped_models()["yolov8n"], tmp_path / "best.safetensors"))
    shutil.copy(shipped_models()["dsw-yolov8n"], model.path)
    with pytest.raises(ModelError, match="changed"):
        load_network(model)
