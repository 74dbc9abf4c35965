"""Compare one back end with plain torch on the CPU, and time it."""

from __future__ import annotations

import functools
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from uw_perception.core.detections import Detections, box_iou
from uw_perception.core.frames import Image
from uw_perception.inference.backends.base import Logits
from uw_perception.inference.backends.parity import LIMITS, difference
from uw_perception.inference.detector import Detector
from uw_perception.sources.synthetic import SyntheticDive

FRAME_WH = (1920, 1080)
CONFIDENT, SAME_BOX_IOU, LEAST_SHARED = 0.5, 0.8, 0.9
_TIMED_SECONDS = 2.0

Reference = list[tuple[Logits, Detections]]


@dataclass(frozen=True)
class BackendResult:
    """How a back end compares with plain torch, and its time for a frame.

    `error` is the mean `Difference.outputs`. `shared` of `boxes` confident boxes are found by both sides.
    """

    error: float
    shared: int
    boxes: int
    milliseconds: float
    faults: list[str]


@functools.cache
def _frames() -> list[Image]:
    dive = SyntheticDive(240, FRAME_WH)
    return [dive.image(index) for index in range(0, 240, 60)]


def median_milliseconds(detector: Detector) -> float:
    """The time from a 1080p frame to its boxes."""
    frame = SyntheticDive(1, FRAME_WH).image(0)
    seconds: list[float] = []
    while len(seconds) < 3 or (len(seconds) < 9 and sum(seconds) < _TIMED_SECONDS):
        started = time.perf_counter()
        detector(frame)
        seconds.append(time.perf_counter() - started)
    return 1000 * statistics.median(seconds)


def reference(model: str, image_size: int) -> Reference:
    """Plain torch's outputs and boxes for the test frames."""
    detector = Detector.load(model, device="cpu", backend="torch", image_size=image_size)
    return [(detector.logits(frame), detector(frame)) for frame in _frames()]


def _found_by(other: Detections, detections: Detections) -> Sequence[bool]:
    confident = detections[detections.scores > CONFIDENT]
    same_class = confident.class_ids[:, None] == other.class_ids
    return list((box_iou(confident.xyxy, other.xyxy) * same_class > SAME_BOX_IOU).any(1))


def check_backend(
    model: str, image_size: int, device: str, backend: str, precision: str, expected: Reference
) -> BackendResult:
    """Build the back end's fastest form, and run the test frames through it singly and as a batch."""
    detector = Detector.load(model, device=device, backend=backend, precision=precision, image_size=image_size)
    detector.prepare(FRAME_WH)
    errors: list[float] = []
    found: list[bool] = []
    for frame, batched, (logits, wanted) in zip(_frames(), detector.detect_batch(_frames()), expected, strict=True):
        errors.append(difference(logits, detector.logits(frame)).outputs)
        for boxes in (detector(frame), batched):
            found += [*_found_by(boxes, wanted), *_found_by(wanted, boxes)]
    error, milliseconds = float(np.mean(errors)), median_milliseconds(detector)
    faults = list(detector.backend.problems)
    if error > LIMITS[precision].outputs or sum(found) < LEAST_SHARED * len(found):
        faults.append("Its results differ from plain torch's by more than its precision explains")
    return BackendResult(error, int(sum(found)), len(found), milliseconds, faults)
