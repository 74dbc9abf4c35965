"""Cached files that only torch can make."""

from __future__ import annotations

import functools
import zlib
from importlib import metadata
from pathlib import Path

import numpy as np

from uw_perception import networks
from uw_perception.core.frames import Image
from uw_perception.inference.backends.base import Logits, Shape
from uw_perception.networks.model_file import ModelFile
from uw_perception.system.cache import cached
from uw_perception.system.subprocesses import call_with_torch

TEST_FRAME_WH = (640, 360)


@functools.cache
def _code_version() -> tuple[str, int]:
    code = b"".join(path.read_bytes() for path in sorted(Path(networks.__file__).parent.rglob("*.py")))
    return metadata.version("torch"), zlib.crc32(code)


def model_key(model: ModelFile) -> tuple[object, ...]:
    """What anything derived from `model` depends on."""
    return model.sha256, _code_version()


def cpu_onnx(model: ModelFile, *, int8: bool) -> Path:
    """The cached ONNX file that the CPU back ends run."""
    export = functools.partial(call_with_torch, "uw_perception.networks.deploy:export_for_cpu", model, int8)
    return cached((model_key(model), int8), ".onnx", export)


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
