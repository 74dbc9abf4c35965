"""Underwater object detection for ROS 2.

>>> from uw_perception import Detector
>>> detections = Detector.load("dsw-yolov8n")(bgr_image)
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from uw_perception.core.errors import UwPerceptionError

if TYPE_CHECKING:
    from uw_perception.core.detections import Detections
    from uw_perception.inference.detector import Detector
    from uw_perception.pipeline.processor import FrameProcessor
    from uw_perception.sources.any_source import open_source

__version__ = "0.1.0"
__all__ = ["Detections", "Detector", "FrameProcessor", "UwPerceptionError", "open_source"]

_LAZY = {
    "Detections": "uw_perception.core.detections",
    "Detector": "uw_perception.inference.detector",
    "FrameProcessor": "uw_perception.pipeline.processor",
    "open_source": "uw_perception.sources.any_source",
}


def __getattr__(name: str) -> Any:
    """Import numpy and OpenCV on first use, so that `--help` stays instant."""
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY[name]), name)
