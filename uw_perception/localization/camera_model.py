"""From boxes and ranges to metres, in the camera's optical frame: x right, y down, z forward."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from uw_perception.core.errors import FrameError

Doubles = NDArray[np.float64]

MIN_VALID_SHARE = 0.25
_COEFFICIENTS = {"": (0, 4, 5), "plumb_bob": (0, 4, 5), "rational_polynomial": (8, 12, 14), "equidistant": (4,)}
_CONVERGED = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 100, 1e-6)  # the default five rounds miss on a wide lens


@dataclass(frozen=True)
class CameraModel:
    """A calibrated pinhole or fisheye camera."""

    matrix: Doubles
    distortion: Doubles
    fisheye: bool

    @classmethod
    def from_camera_info(cls, info: Any, size_wh: tuple[int, int], *, rectified: bool) -> CameraModel:
        """The calibration, after its binning and region of interest, which must then fit a frame of `size_wh`."""
        binning = np.array([info.binning_x or 1, info.binning_y or 1])
        width, height = ((info.roi.width or info.width, info.roi.height or info.height) // binning).tolist()
        if (width, height) != size_wh:
            raise FrameError(
                f"camera_info is for {width}×{height}, but the image is {size_wh[0]}×{size_wh[1]}. "
                "Calibrate at this size."
            )
        matrix = np.array(np.reshape(info.p, (3, 4))[:, :3] if rectified else np.reshape(info.k, (3, 3)), float)
        distortion = np.array([] if rectified else info.d, float)
        if not (matrix[0, 0] > 0 and matrix[1, 1] > 0 and np.isfinite(matrix).all() and np.isfinite(distortion).all()):
            raise FrameError("camera_info holds no calibration. Calibrate the camera, in water.")
        if not rectified and len(distortion) not in _COEFFICIENTS.get(info.distortion_model, ()):
            raise FrameError(
                f"The distortion model {info.distortion_model!r} with {len(distortion)} values is not supported."
            )
        matrix[:2, 2] -= info.roi.x_offset, info.roi.y_offset
        matrix[:2] /= binning[:, None]
        return cls(matrix, distortion, not rectified and info.distortion_model == "equidistant")

    def rays(self, points: Doubles) -> Doubles:
        """The rays through (N, 2) points in box coordinates, as x/z and y/z."""
        # A calibration counts from the first pixel's centre, and a box from its corner.
        pixels = (points - 0.5).reshape(-1, 1, 2)
        undistort: Any = (
            cv2.fisheye.undistortPoints if self.fisheye else getattr(cv2, "undistortPointsIter", cv2.undistortPoints)
        )
        return np.reshape(
            undistort(pixels, self.matrix, self.distortion, R=np.eye(3), P=np.eye(3), criteria=_CONVERGED), (-1, 2)
        )

    def locate(self, xyxy: NDArray[np.float32], depths: Doubles) -> tuple[Doubles, Doubles]:
        """Each box's centre (N, 3), and its width and height (N, 2), at the given distances along the axis."""
        if not len(xyxy):
            return np.empty((0, 3)), np.empty((0, 2))
        x1, y1, x2, y2 = xyxy.astype(float).T
        x, y = (x1 + x2) / 2, (y1 + y2) / 2
        points = np.array([[x, y], [x1, y], [x2, y], [x, y1], [x, y2]]).transpose(0, 2, 1)
        centre, left, right, top, bottom = self.rays(points.reshape(-1, 2)).reshape(5, -1, 2) * depths[:, None]
        return np.column_stack([centre, depths]), np.linalg.norm([right - left, bottom - top], axis=2).T


def box_depths(depth: NDArray[Any], unit: float, xyxy: NDArray[np.float32], size_wh: tuple[int, int]) -> Doubles:
    """The median depth in metres of the middle of each box; NaN where too little of it was measured."""
    scale = np.array(depth.shape[::-1]) / size_wh
    if abs(scale[0] / scale[1] - 1) > 0.01:
        raise FrameError(
            f"The depth image is {depth.shape[1]}×{depth.shape[0]}, "
            f"so it is not registered to a {size_wh[0]}×{size_wh[1]} image."
        )
    result = np.full(len(xyxy), np.nan)
    for row, (low, high) in enumerate(xyxy.reshape(-1, 2, 2) * scale):
        x1, y1 = np.floor(0.75 * low + 0.25 * high).astype(int)
        x2, y2 = np.ceil(0.25 * low + 0.75 * high).astype(int)
        patch = depth[y1 : y2 : 1 + (y2 - y1) // 32, x1 : x2 : 1 + (x2 - x1) // 32]
        valid = patch[np.isfinite(patch) & (patch > 0)]
        if valid.size and valid.size >= MIN_VALID_SHARE * patch.size:
            result[row] = float(np.median(valid)) * unit
    return result
