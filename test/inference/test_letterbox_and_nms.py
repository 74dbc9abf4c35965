"""The geometry before and after the network."""

import cv2
import numpy as np
import pytest
import torch
import torchvision

from uw_perception.inference.letterbox import Letterbox
from uw_perception.inference.postprocess import nms


def test_1080p_becomes_640_by_384():
    assert Letterbox.fit((1920, 1080), 640).canvas_hw == (384, 640)


@pytest.mark.parametrize("seed", range(40))
def test_letterbox_maps_pixels_back_to_where_they_were(seed):
    rng = np.random.default_rng(seed)
    width, height = rng.integers(200, 2000, 2).tolist() if seed else (1920, 1080)
    x1, y1, x2, y2 = (rng.uniform([0, 0, 0.6, 0.6], [0.4, 0.4, 1, 1]) * ((width, height) * 2)).astype(int)
    image = np.zeros((height, width, 3), np.uint8)
    image[y1:y2, x1:x2] = 255
    box = Letterbox.fit((width, height), 640)
    canvas = np.full((*box.canvas_hw, 3), 255, np.uint8)
    box.draw(image, canvas)
    x, y, w, h = cv2.boundingRect((canvas[..., 0] > 127).astype(np.uint8))
    np.testing.assert_allclose(
        box.to_source(np.float32([[x, y, x + w, y + h]]))[0], [x1, y1, x2, y2], atol=max(width, height) / 640
    )
    assert not np.remainder(box.canvas_hw, 32).any()


def test_the_quick_resize_equals_the_bilinear_one():
    image, canvas = (
        np.random.default_rng(0).integers(0, 256, (1080, 1920, 3), np.uint8),
        np.zeros((384, 640, 3), np.uint8),
    )
    Letterbox.fit((1920, 1080), 640).draw(image, canvas)
    np.testing.assert_array_equal(canvas[12:372], cv2.resize(image, (640, 360)))


@pytest.mark.parametrize("seed", range(20))
def test_nms_equals_torchvision(seed):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(-20, 60, (seed * 25, 2))
    xyxy = np.hstack([corners, corners + rng.uniform(20, 40, corners.shape)]).astype(np.float32)
    scores, classes = rng.random(len(xyxy), np.float32), rng.integers(0, 3, len(xyxy))
    expected = torchvision.ops.batched_nms(torch.tensor(xyxy) + 100, torch.tensor(scores), torch.tensor(classes), 0.7)
    assert nms(xyxy, scores, classes, 0.7).tolist() == expected.tolist()
