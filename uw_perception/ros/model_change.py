"""Load another model beside the one that is serving."""

from __future__ import annotations

import threading
from collections.abc import Iterable

import numpy as np

from uw_perception.inference.detector import Detector
from uw_perception.options import RUNTIME, THRESHOLDS
from uw_perception.ros.parameters import Settings

MODEL_SETTINGS = ("model", *RUNTIME)


def load_detector(settings: Settings) -> Detector:
    return Detector.load(settings["model"], **{name: settings[name] for name in (*RUNTIME, *THRESHOLDS)})


class ModelChange:
    """`outcome` is None until it is the new detector, warm for the cameras' frame sizes, or what went wrong."""

    def __init__(self, settings: Settings, sizes_wh: Iterable[tuple[int, int]]) -> None:
        self.wanted = {name: settings[name] for name in MODEL_SETTINGS}
        self.outcome: Detector | Exception | None = None
        self._thread = threading.Thread(target=self._load, args=(settings, set(sizes_wh)), name="uw-load", daemon=True)
        self._thread.start()

    def _load(self, settings: Settings, sizes_wh: set[tuple[int, int]]) -> None:
        try:
            detector = load_detector(settings)
            for width, height in sizes_wh:
                detector(np.zeros((height, width, 3), np.uint8))
            self.outcome = detector
        except Exception as error:  # the old model must serve on, whatever is wrong with the new one
            self.outcome = error
