"""Grad-CAM."""

import cv2
import numpy as np
import pytest
from support import CLASSES, command

from uw_perception.networks.gradcam import grad_cam
from uw_perception.networks.model_file import open_model
from uw_perception.networks.network import load_network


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
