"""Fit a frame into the network's input, and map boxes back."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from uw_perception.core.frames import Image
from uw_perception.networks.model_file import ModelFile

PAD_VALUE = 114


@dataclass(frozen=True)
class Letterbox:
    """Where a frame lies in the network's input.

    The frame is scaled until its long side is `image_size`, then centred in the next multiple of the stride.
    """

    source_wh: tuple[int, int]
    scaled_wh: tuple[int, int]
    canvas_hw: tuple[int, int]
    left: int
    top: int

    @classmethod
    def fit(cls, source_wh: tuple[int, int], image_size: int, stride: int = 32) -> Letterbox:
        width, height = (max(1, round(side * image_size / max(source_wh))) for side in source_wh)
        pad_x, pad_y = -width % stride, -height % stride
        return cls(source_wh, (width, height), (height + pad_y, width + pad_x), pad_x // 2, pad_y // 2)

    @classmethod
    def for_model(cls, model: ModelFile, source_wh: tuple[int, int], image_size: int | None = None) -> Letterbox:
        return cls.fit(source_wh, image_size or model.image_size, model.padding)

    def canvas(self, image: Image) -> Image:
        """The scaled, padded image."""
        canvas = np.empty((*self.canvas_hw, 3), np.uint8)
        self.draw(image, canvas)
        return canvas

    def draw(self, image: Image, canvas: Image) -> None:
        """Overwrite `canvas` with the scaled, padded image."""
        width, height = self.scaled_wh
        right, bottom = self.left + width, self.top + height
        canvas[: self.top] = canvas[bottom:] = canvas[:, : self.left] = canvas[:, right:] = PAD_VALUE
        # At an odd whole ratio, such as 1080p's 3, each bilinear sample falls on one pixel's centre.
        ratio = image.shape[1] // width
        on_centres = ratio % 2 == 1 and image.shape[:2] == (height * ratio, width * ratio)
        method = cv2.INTER_NEAREST_EXACT if on_centres else cv2.INTER_LINEAR
        cv2.resize(image, self.scaled_wh, canvas[self.top : bottom, self.left : right], interpolation=method)

    def to_source(self, xyxy: NDArray[np.float32]) -> NDArray[np.float32]:
        """Canvas pixels to source pixels, clipped to the frame."""
        size = np.array(self.source_wh * 2, np.float32)
        origin = np.array((self.left, self.top) * 2, np.float32)
        return np.minimum(np.maximum((xyxy - origin) * (size / np.array(self.scaled_wh * 2, np.float32)), 0), size)
