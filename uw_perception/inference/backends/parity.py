"""Decide whether two back ends compute the same network."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from uw_perception.core.errors import BackendError
from uw_perception.inference.backends.base import Logits


class Difference(NamedTuple):
    """How far two back ends' outputs differ.

    `outputs` is the root mean square error as a share of the logits' spread, and `score` the worst score's error.
    """

    outputs: float
    score: float


# With the shipped models, fp16 errs by about 0.4% and int8 by up to 13%.
_FINE, _COARSE = Difference(0.03, 0.1), Difference(0.15, 0.3)
LIMITS = {"fp32": _FINE, "fp16": _FINE, "bf16": _COARSE, "int8": _COARSE}


def difference(reference: Logits, candidate: Logits) -> Difference:
    """How far the outputs differ. Raises `BackendError` if they cannot be compared."""
    errors = []
    for expected, actual in zip(reference, candidate, strict=True):
        if expected.shape != actual.shape:
            raise BackendError(f"its outputs have the shape {actual.shape}, not {expected.shape}")
        if not np.isfinite(actual).all():
            raise BackendError("it gives NaN")
        errors.append(float(np.sqrt(np.square(actual - expected).mean()) / max(float(expected.std()), 0.1)))
    sigmoids = np.tanh(reference[1] / 2) / 2, np.tanh(candidate[1] / 2) / 2
    return Difference(max(errors), float(np.abs(sigmoids[0] - sigmoids[1]).max()))


def require_agreement(reference: Logits, candidate: Logits, precision: str) -> None:
    """Raise `BackendError` unless the difference is no more than `precision` explains."""
    found, limit = difference(reference, candidate), LIMITS[precision]
    if found.outputs > limit.outputs:
        raise BackendError(f"its outputs differ from the reference by {found.outputs:.0%}")
    if found.score > limit.score:
        raise BackendError(f"one of its scores differs from the reference by {found.score:.2f}")
