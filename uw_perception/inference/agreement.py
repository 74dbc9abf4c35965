"""Decide whether two back ends compute the same network."""

from __future__ import annotations

import numpy as np

from uw_perception.errors import BackendError
from uw_perception.inference.backends.base import Logits

MAX_RELATIVE_ERROR = 0.15  # well above int8's rounding, and far below a wrong layer
MAX_SCORE_ERROR = 0.3


def require_agreement(reference: Logits, candidate: Logits) -> None:
    """Raise `BackendError` unless the difference is no more than reduced precision explains."""
    for part, expected, actual in zip(("box", "class"), reference, candidate, strict=True):
        if expected.shape != actual.shape:
            raise BackendError(f"its {part} outputs have the shape {actual.shape}, not {expected.shape}")
        if not np.isfinite(actual).all():
            raise BackendError("it gives NaN")
        error = float(np.sqrt(np.square(actual - expected).mean()) / max(float(expected.std()), 0.1))
        if error > MAX_RELATIVE_ERROR:
            raise BackendError(f"its {part} outputs differ from the reference by {error:.0%}")
    score_error = float(np.abs(np.tanh(reference[1] / 2) - np.tanh(candidate[1] / 2)).max() / 2)  # of the sigmoids
    if score_error > MAX_SCORE_ERROR:
        raise BackendError(f"one of its scores differs from the reference by {score_error:.2f}")
