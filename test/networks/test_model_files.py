import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import torch

from uw_perception.core.errors import ModelError
from uw_perception.networks.architecture import checked_table
from uw_perception.networks.model_file import open_model, shipped_models
from uw_perception.networks.network import load_network, save_network

STORED = Path(__file__).parents[1] / "stored"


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


def rewritten(folder, source, edit):
    """A copy of a model file, with its metadata edited."""
    with safetensors.safe_open(source, "numpy") as file:
        description = json.loads(file.metadata()["uw_perception"])
    edit(description)
    path = folder / "edited.safetensors"
    safetensors.numpy.save_file(safetensors.numpy.load_file(source), path, {"uw_perception": json.dumps(description)})
    return path


@pytest.mark.parametrize(
    ("key", "value"),
    [
        *(("strides", value) for value in ([0, 0, 0], [], [-8], [8, 24], [2**40], [8.5], "888", [8] * 99)),
        *(("image_size", value) for value in (0, -640, 10**9, float("inf"), True, None)),
        *(("class_names", value) for value in ([], "fish", [None], [["fish"]], ["x" * 5000], ["x"] * 10_001)),
        *(("int8_ranges", {"a": value}) for value in ([0, 0], [1, -1], [1, 2], [0, float("nan")], [0], "01")),
        *(("format_version", value) for value in (0, 0.5, float("nan"))),
        ("architecture", []),
        ("provenance", 7),
    ],
    ids=lambda value: f"{value!s:.20}",
)
def test_absurd_metadata_is_refused_on_opening(tmp_path, key, value):
    path = rewritten(
        tmp_path, STORED / "version_1/best.safetensors", lambda description: description.update({key: value})
    )
    with pytest.raises(ModelError, match=f"its {key} must be"):
        open_model(path)


def first_convolution(description):
    return description["architecture"]["modules"][0]["parts"]["conv"]["options"]


def first_row(description):
    return description["architecture"]["ultralytics"]["backbone"][0]


@pytest.mark.parametrize(
    ("version", "edit", "message"),
    [
        (1, lambda d: d.update(strides=[16]), r"its layers have \[8\]"),
        (1, lambda d: d.update(class_names=["a", "b"]), "do not fit"),
        (1, lambda d: first_row(d).__setitem__(3, [2048, 2047]), "larger"),
        (1, lambda d: first_row(d).__setitem__(slice(2, 4), ["nn.Upsample", [None, 100, "nearest"]]), "larger"),
        (2, lambda d: first_convolution(d).update(out_channels=60_000, kernel_size=[999, 999]), "larger|do not fit"),
        (2, lambda d: first_convolution(d).update(padding=[9000, 9000]), "larger"),
        (2, lambda d: first_convolution(d).update(stride=[0, 0]), "do not fit"),
        (2, lambda d: first_convolution(d).update(device="cuda"), "not Ultralytics' Conv2d"),
        (2, lambda d: d["architecture"]["modules"][0].update(type="DataParallel"), "not a stock layer"),
        (2, lambda d: d["architecture"]["modules"][1].update({"from": 2}), "earlier layers"),
        (2, lambda d: d["architecture"]["modules"].pop(), "detection head"),
        (2, lambda d: d["architecture"].update(modules=[]), "malformed"),
    ],
)
def test_an_absurd_architecture_is_refused_before_it_is_built(tmp_path, version, edit, message):
    with pytest.raises(ModelError, match=message):
        load_network(open_model(rewritten(tmp_path, STORED / f"version_{version}/best.safetensors", edit)))


def test_a_file_has_the_oldest_format_that_can_hold_it(tmp_path):
    for version in (1, 2):
        network = load_network(open_model(STORED / f"version_{version}/best.safetensors"))
        save_network(network, tmp_path / "again.safetensors", image_size=64, provenance={})
        with safetensors.safe_open(tmp_path / "again.safetensors", "numpy") as file:
            assert json.loads(file.metadata()["uw_perception"])["format_version"] == version


def test_damaged_files_are_explained(tmp_path):
    whole = shipped_models()["yolov8n"].read_bytes()
    torch.save({"model": torch.zeros(1000)}, tmp_path / "whole.pt")
    cases = {
        "cut.safetensors": (whole[:100_000], "truncated"),
        "empty.safetensors": (b"", "truncated"),
        "cut.pt": ((tmp_path / "whole.pt").read_bytes()[:2000], "truncated"),
        "pointer.pt": (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "git lfs pull"),
        "bare.safetensors": (safetensors.numpy.save({"w": np.zeros(1)}), "no architecture"),
        "deep.safetensors": (safetensors.numpy.save({}, {"uw_perception": "[" * 100_000}), "metadata is damaged"),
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
