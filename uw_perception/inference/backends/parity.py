"""Check a back end against plain torch on a test frame."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import NamedTuple

import numpy as np

from uw_perception.core.errors import BackendError
from uw_perception.core.frames import Image
from uw_perception.inference.backends.base import Logits, Shape, model_key
from uw_perception.networks.model_file import ModelFile
from uw_perception.system.cache import cached
from uw_perception.system.subprocesses import call_with_torch

TEST_FRAME_WH = (640, 360)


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


def write_reference(model: ModelFile, path: Path) -> None:
    """Write what `reference` reads. This imports torch."""
    from uw_perception.inference.backends.plain_torch import TorchBackend
    from uw_perception.inference.letterbox import Letterbox
    from uw_perception.sources.synthetic import SyntheticDive

    letterbox = Letterbox.for_model(model, TEST_FRAME_WH)
    runner = TorchBackend(model, "cpu", "fp32").runner((1, *letterbox.canvas_hw))
    letterbox.draw(SyntheticDive(1, TEST_FRAME_WH).image(0), runner.canvas[0])
    np.savez(path, runner.canvas, *runner.run())


def reference(model: ModelFile) -> tuple[Image, Logits]:
    """A synthetic test canvas, and what plain torch in fp32 on the CPU makes of it."""
    write = functools.partial(call_with_torch, f"{__name__}:write_reference", model)
    with np.load(cached((model_key(model), "reference"), ".npz", write)) as arrays:
        canvas, boxes, classes = arrays.values()
    return canvas, (boxes, classes)


def test_canvas(model: ModelFile, shape: Shape) -> Image:
    """The reference's canvas, repeated or cut to fill `shape`, and shifted by a different amount in each picture."""
    (picture,), _ = reference(model)
    batch, height, width = shape
    rows, columns = np.arange(height) % picture.shape[0], np.arange(width)
    return np.stack([picture[rows][:, (columns + 37 * slot) % picture.shape[1]] for slot in range(batch)])
