"""Models of several networks."""

import json

import numpy as np
import onnxruntime
import pytest
import safetensors.numpy
from support import command

from uw_perception import Detector
from uw_perception.core.errors import ModelError
from uw_perception.networks.members import load_members, save_members
from uw_perception.networks.model_file import METADATA_KEY, open_model

SHARES = {"dsw-yolov8n": ("echinus", "scallop"), "yolov8n": ("starfish", "holothurian")}
NAMES = ("starfish", "echinus", "holothurian", "scallop")


@pytest.fixture(scope="module")
def joined(tmp_path_factory):
    path = tmp_path_factory.mktemp("members") / "joined.safetensors"
    members = [load_members(open_model(name))[0]._replace(gives=gives) for name, gives in SHARES.items()]
    save_members(members, NAMES, path, image_size=640, provenance={})
    return path


@pytest.mark.parametrize("backend", ["torch", "auto"])
def test_each_member_gives_its_own_boxes_for_its_own_classes(joined, dive, backend):
    def load(model, **options):
        return Detector.load(model, backend=backend, device="cpu", **options)

    together = load(joined)
    found = together(dive.image(0))
    for name, gives in SHARES.items():
        alone = load(name, classes=gives)
        expected, own = alone(dive.image(0)), found[np.isin(found.labels, gives)]
        assert own.labels == expected.labels != [] and together.backend.precision == alone.backend.precision
        np.testing.assert_allclose(own.xyxy, expected.xyxy, atol=0.5)


def test_it_can_be_exported_and_explained(joined, dive, tmp_path):
    import cv2

    image = cv2.copyMakeBorder(dive.image(0), 12, 12, 0, 0, cv2.BORDER_CONSTANT, value=(114,) * 3)
    command("export", "--model", joined, "--frame-size", "640x384", "--out", tmp_path / "joined.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "joined.onnx")
    scores = session.run(None, {"images": cv2.dnn.blobFromImage(image, 1 / 255, swapRB=True)})[0][0, 4:]
    found = Detector.load(joined, backend="torch", device="cpu")(image)
    for class_id in set(found.class_ids.tolist()):
        assert scores[class_id].max() == pytest.approx(found.scores[found.class_ids == class_id].max(), abs=1e-3)
    cv2.imwrite(str(tmp_path / "reef.png"), image)
    for model in (joined, "yolov8n"):
        out = tmp_path / f"{open_model(model).name}.png"
        command("explain", tmp_path / "reef.png", "--model", model, "--class", "holothurian", "--out", out)
    heats = [cv2.imread(str(tmp_path / f"{name}.png"))[:, 640:] for name in ("joined", "yolov8n")]
    np.testing.assert_array_equal(*heats)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda one: one["architecture"]["members"][0].update(gives=["kelp"]),
        lambda one: one["architecture"]["members"][0].update(gives=["starfish"]),
        lambda one: one["architecture"].update(members=one["architecture"]["members"] * 50),
        lambda one: one["architecture"]["members"][0].update(architecture={"members": []}),
        lambda one: one.update(strides=[8, 16, 32]),
    ],
)
def test_members_that_do_not_fit_are_refused(joined, tmp_path, spoil):
    with safetensors.safe_open(joined, "numpy") as file:
        description = json.loads(file.metadata()[METADATA_KEY])
    spoil(description)
    path = tmp_path / "spoilt.safetensors"
    safetensors.numpy.save_file(safetensors.numpy.load_file(joined), path, {METADATA_KEY: json.dumps(description)})
    with pytest.raises(ModelError, match="Cannot use"):
        load_members(open_model(path))
