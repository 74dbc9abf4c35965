"""What water does to a picture. The same code takes numpy arrays and torch tensors."""

from __future__ import annotations

from typing import Any

import cv2
import numpy as np

from uw_perception.core.frames import Image

# Green coastal water, as red, green, blue: the loss per metre, and the colour seen at infinite range.
ATTENUATION = (0.45, 0.12, 0.20)
VEIL = (0.20, 0.58, 0.42)


def _blur(images: Any, sigma: Any) -> Any:
    """Blur each image by its own σ.

    Three-tap passes 1, 2 and 4 pixels wide, each adding what variance it can: up to σ = 3.2, one σ an image.
    """
    variance = sigma**2
    for reach in (1, 2, 4):
        added = variance.clip(0, reach**2 / 2)
        variance = variance - added
        for _ in range(2):
            blurred = images * 1
            curvature = images[..., : -2 * reach] + images[..., 2 * reach :] - 2 * images[..., reach:-reach]
            blurred[..., reach:-reach] += added / (2 * reach**2) * curvature
            images = blurred.swapaxes(-1, -2)
    return images


def _transmission(optical_depth: Any) -> Any:
    """The share of light that passes an optical depth.

    `math.e ** tensor` would do for both, but copies from the host, which a CUDA graph cannot capture.
    """
    return (-optical_depth).exp() if hasattr(optical_depth, "exp") else np.exp(-optical_depth)


def submerge(images: Any, *, absorption: Any, scattering: Any, veil: Any, sigma: Any) -> Any:
    """Put more water in front of (B, 3, H, W) images from 0 to 1.

    Args:
        absorption: (B, 3, 1, 1) optical depth by which each colour fades.
        scattering: (B, 1, 1, 1) optical depth by which backscatter replaces the scene.
        veil: (B, 3, 1, 1) the backscatter's colour.
        sigma: (B, 1, 1, 1) blur from forward scattering, in pixels; None for none.
    """
    clear = _transmission(scattering)
    blurred = images if sigma is None else _blur(images, sigma)
    return blurred * (_transmission(absorption) * clear) + veil * (1 - clear)


def submerge_image(image: Image, *, metres: float = 0, scattering: float = 0, sigma: float = 0) -> Image:
    """`submerge` for one BGR picture in coastal water; `metres` sets the colour loss."""

    def shaped(*values: float) -> Any:
        return np.array(values[::-1], np.float32).reshape(1, -1, 1, 1)

    planes = np.ascontiguousarray(image.transpose(2, 0, 1)[None], np.float32) / 255
    result = submerge(
        planes,
        absorption=shaped(*ATTENUATION) * metres,
        scattering=shaped(scattering),
        veil=shaped(*VEIL),
        sigma=shaped(sigma) if sigma else None,
    )
    return np.asarray(cv2.convertScaleAbs(result[0].transpose(1, 2, 0), alpha=255), np.uint8)
