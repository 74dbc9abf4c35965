"""How alike two frames are: the dot product of their signatures, up to 1."""

from __future__ import annotations

import cv2
import numpy as np
from numpy.typing import NDArray

from uw_perception.core.frames import Image


def signature(image: Image) -> NDArray[np.float32]:
    """A unit vector of the picture's coarse detail. The overall shading is removed, as all murky frames share it."""
    step = max(1, min(image.shape[:2]) // 128)
    small = cv2.resize(
        cv2.cvtColor(image[::step, ::step], cv2.COLOR_BGR2GRAY).astype(np.float32),
        (32, 32),
        interpolation=cv2.INTER_AREA,
    )
    detail = cv2.GaussianBlur(small, (0, 0), 0.7) - cv2.GaussianBlur(small, (0, 0), 1.5)
    # Every region counts alike, or a gripper that is in every frame would decide.
    detail = (detail / np.sqrt(cv2.GaussianBlur(detail * detail, (0, 0), 2) + 0.05)).ravel()
    return np.asarray(detail / max(float(np.linalg.norm(detail)), 1e-6), np.float32)
