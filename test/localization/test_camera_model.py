from types import SimpleNamespace

import numpy as np
import pytest
from support import raw_image

from uw_perception.core.errors import FrameError
from uw_perception.localization.camera_model import CameraModel, box_depths
from uw_perception.messages.images import decode_depth

SIZE = (1280, 720)
K = np.array([[800.0, 0, 650], [0, 790, 350], [0, 0, 1]])
LENSES = {
    "plumb_bob": [-0.28, 0.09, 0.001, -0.002, -0.01],
    "rational_polynomial": [0.4, -0.05, 0.001, 0.001, 0.01, 0.7, 0.02, 0.005],
    "equidistant": [0.05, -0.02, 0.004, -0.001],
    "": [],
}


def info(model="", **changes):
    roi = SimpleNamespace(x_offset=0, y_offset=0, width=0, height=0)
    fields = {
        "width": 1280,
        "height": 720,
        "k": K.ravel(),
        "p": np.c_[K * [[0.9], [0.9], [1]], np.zeros(3)].ravel(),
        "d": LENSES.get(model, [0.1]),
    }
    return SimpleNamespace(**fields | {"distortion_model": model, "binning_x": 0, "binning_y": 0, "roi": roi} | changes)


def project(points, model):
    """Metres to box coordinates, from the models' equations."""
    x, y = (points[:, :2] / points[:, 2:]).T
    square = x * x + y * y
    if model == "equidistant":
        angle = np.arctan(np.sqrt(square))
        x, y = np.array([x, y]) * angle * np.polyval([*LENSES[model][::-1], 1], angle**2) / np.sqrt(square)
    else:
        k1, k2, p1, p2, k3, k4, k5, k6 = np.pad(LENSES[model], (0, 8 - len(LENSES[model])))
        radial = np.polyval([k3, k2, k1, 1], square) / np.polyval([k6, k5, k4, 1], square)
        x, y = (
            x * radial + 2 * p1 * x * y + p2 * (square + 2 * x * x),
            y * radial + p1 * (square + 2 * y * y) + 2 * p2 * x * y,
        )
    return np.column_stack([x, y]) * K.diagonal()[:2] + K[:2, 2] + 0.5


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("model", LENSES)
def test_discs_on_the_seabed_are_found_where_they_are(model, seed):
    rng, angles = np.random.default_rng(seed), np.linspace(0, 2 * np.pi, 361)
    depths, radii = rng.uniform(1, 4, 20), rng.uniform(0.02, 0.06, 20)
    centres = np.column_stack([rng.uniform([-0.7, -0.38], [0.7, 0.38], (20, 2)), np.ones(20)]) * depths[:, None]
    ring = np.column_stack([np.cos(angles), np.sin(angles), 0 * angles])
    outlines = [project(centre + radius * ring, model) for centre, radius in zip(centres, radii, strict=True)]
    xyxy = np.float32([[*outline.min(0), *outline.max(0)] for outline in outlines])
    found, sizes = CameraModel.from_camera_info(info(model), SIZE, rectified=False).locate(xyxy, depths)
    np.testing.assert_allclose(found, centres, atol=0.002 if model else 1e-6)
    np.testing.assert_allclose(sizes / 2, np.c_[radii, radii], rtol=0.05 if model else 1e-3)


def test_a_rectified_image_uses_p_and_binning_and_regions_are_honoured():
    np.testing.assert_allclose(
        CameraModel.from_camera_info(info("plumb_bob"), SIZE, rectified=True).rays(np.array([[585.5 + 720, 315.5]])),
        [[1, 0]],
        atol=1e-9,
    )
    part = info(binning_x=2, binning_y=2, roi=SimpleNamespace(x_offset=100, y_offset=50, width=800, height=600))
    np.testing.assert_allclose(
        CameraModel.from_camera_info(part, (400, 300), rectified=False).rays(np.array([[275.5 + 40, 150.5]])),
        [[0.1, 0]],
        atol=1e-9,
    )


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (info(width=640, height=360), "is for 640×360"),
        (info(k=np.zeros(9)), "no calibration"),
        (info("omni"), "not supported"),
    ],
)
def test_a_calibration_that_does_not_fit_is_refused(message, cause):
    with pytest.raises(FrameError, match=cause):
        CameraModel.from_camera_info(message, SIZE, rectified=False)


@pytest.mark.parametrize("big_endian", [False, True])
@pytest.mark.parametrize("encoding", ["16UC1", "32FC1"])
def test_depth_comes_from_the_middle_of_the_box_and_is_never_invented(encoding, big_endian):
    metres = np.full((72, 128), 5.0, np.float32)
    metres[12:18, 12:18], metres[14, 14], metres[30:50] = 1.5, np.nan, np.nan
    samples = metres if encoding == "32FC1" else (np.nan_to_num(metres) * 1000).astype(np.uint16)
    depth = decode_depth(raw_image(samples, encoding, padding=3, big_endian=big_endian))
    boxes = np.float32([[100, 100, 200, 200], [100, 320, 300, 480], [1279, 719, 1280, 720]])
    np.testing.assert_allclose(box_depths(*depth, boxes, SIZE), [1.5, np.nan, 5])
    with pytest.raises(FrameError, match="not registered"):
        box_depths(*depth, boxes, (1280, 960))
