"""From a BGR picture to `Detections`."""

from __future__ import annotations

import ctypes
import dataclasses
import functools
import logging
import os
import threading
import time
import weakref
from collections import OrderedDict
from collections.abc import Iterator, Sequence

import numpy as np

from uw_perception.core.defaults import DEFAULT_MODEL, IMAGE_SIZE_RANGE
from uw_perception.core.detections import Detections, class_key
from uw_perception.core.errors import BackendError, ConfigError, FrameError
from uw_perception.core.frames import Image, Picture
from uw_perception.core.tile_setting import AUTO, parse_tiles
from uw_perception.inference import postprocess
from uw_perception.inference.backends import selection
from uw_perception.inference.backends.base import Backend, Logits, Runner, Shape
from uw_perception.inference.backends.forked import ForkedBackend
from uw_perception.inference.letterbox import Letterbox
from uw_perception.inference.postprocess import Floats, NotFiniteError, Thresholds
from uw_perception.inference.tiles.seams import WEAK
from uw_perception.inference.tiles.tiler import Shot, Tiled, Tiler, Tiling
from uw_perception.networks.model_file import ModelFile, open_model
from uw_perception.system.hardware import release_free_pages
from uw_perception.system.subprocesses import torch_process

log = logging.getLogger(__name__)

MAX_SHAPES = 12

_detectors: weakref.WeakSet[Detector] = weakref.WeakSet()
_selected_in: set[int] = set()  # this process's id, and those of the processes that it was forked from


def _after_fork() -> None:
    for detector in _detectors:
        detector._lock = threading.Lock()
        # Freeing the parent's back end would wait for threads that this process does not have.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object([detector.backend, *detector._runners.values()]))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


class Detector:
    """A model on the fastest back end that works here. Calls from several threads take turns."""

    def __init__(
        self,
        model: ModelFile,
        *,
        device: str,
        backend: str,
        precision: str,
        image_size: int | None,
        thresholds: Thresholds,
        tiles: str | int = AUTO,
    ) -> None:
        self.model = model
        self.image_size = image_size or model.image_size
        if not IMAGE_SIZE_RANGE[0] <= self.image_size <= IMAGE_SIZE_RANGE[1]:
            raise ConfigError(
                f"image_size must be from {IMAGE_SIZE_RANGE[0]} to {IMAGE_SIZE_RANGE[1]}, not {self.image_size}."
            )
        self.thresholds = thresholds
        self.tiling, self._tiler = Tiling.for_model(model, parse_tiles(tiles), self.image_size), Tiler()
        self._lock = threading.Lock()
        self.answered_at = 0.0  # when the network last ran, by `time.monotonic`
        self._select(device, backend, precision, [])
        _detectors.add(self)

    @classmethod
    def load(
        cls,
        model: str | os.PathLike[str] = DEFAULT_MODEL,
        *,
        device: str = "auto",
        backend: str = "auto",
        precision: str = "auto",
        image_size: int | None = None,
        tiles: str | int = AUTO,
        confidence: float = Thresholds.confidence,
        iou: float = Thresholds.iou,
        max_detections: int = Thresholds.max_detections,
        classes: Sequence[str] = (),
    ) -> Detector:
        """Load a shipped model by name, a `.safetensors` model file or an Ultralytics `.pt`.

        `tiles` is `auto`, `off`, or the side in a picture's pixels of the tiles to cut it into.
        """
        thresholds = Thresholds(
            confidence, iou, max_detections, (classes,) if isinstance(classes, str) else tuple(classes)
        )
        with torch_process():
            return cls(
                open_model(model),
                device=device,
                backend=backend,
                precision=precision,
                image_size=image_size,
                thresholds=thresholds,
                tiles=tiles,
            )

    def _select(self, device: str, backend: str, precision: str, problems: list[str]) -> None:
        _selected_in.add(os.getpid())
        if len(_selected_in) > 1:
            self.backend: Backend = ForkedBackend(self.model, device, backend, precision)
            runners: list[Runner] = []
        else:
            self.backend, runners = selection.select(self.model, device, backend, precision, problems)
        self.device, self._pid = self.backend.device, os.getpid()
        self._runners: OrderedDict[Shape, Runner] = OrderedDict({runner.shape: runner for runner in runners})
        log.info("%s runs with %s.", self.model.name, self.backend)

    @property
    def class_names(self) -> tuple[str, ...]:
        return self.model.class_names

    @property
    def thresholds(self) -> Thresholds:
        return self._filter[0]

    @thresholds.setter
    def thresholds(self, thresholds: Thresholds) -> None:
        keys, wanted = [class_key(name) for name in self.class_names], {class_key(name) for name in thresholds.classes}
        if unknown := wanted.difference(keys):
            raise ConfigError(
                f"{self.model.name} has no class {', '.join(sorted(unknown))}; it has {', '.join(self.class_names)}."
            )
        self._filter = thresholds, np.array([not wanted or key in wanted for key in keys])

    def set_thresholds(self, **changes: object) -> None:
        """Change `confidence`, `iou`, `max_detections` or `classes` from the next frame on."""
        self.thresholds = dataclasses.replace(self.thresholds, **changes)  # type: ignore[arg-type]

    def letterbox(self, size_wh: tuple[int, int]) -> Letterbox:
        return Letterbox.for_model(self.model, size_wh, self.image_size)

    def _shape(self, size_wh: tuple[int, int]) -> Shape:
        return (1, *self.letterbox(size_wh).canvas_hw)

    def _shapes(self, size_wh: tuple[int, int]) -> list[Shape]:
        """The shapes that frames of this size need, with those of their tiles."""
        parts = [(self.backend.batch_size, *self.letterbox(one).canvas_hw) for one in self.tiling.part_sizes(size_wh)]
        return list(dict.fromkeys([self._shape(size_wh), *parts]))

    def would_stall(self, size_wh: tuple[int, int]) -> bool:
        """Whether a frame of this size would hold other callers up, unless `build_aside` comes first."""
        return self.backend.builds_slowly and any(shape not in self._runners for shape in self._shapes(size_wh))

    def build_aside(self, size_wh: tuple[int, int]) -> None:
        """Build the runners for frames of this size without holding other callers up."""
        backend = self.backend
        for shape in self._shapes(size_wh):
            if backend.builds_slowly and shape not in self._runners:
                runner = backend.runner(shape)
                with self._lock:
                    if backend is self.backend:
                        self._keep(runner)

    def prepare(self, size_wh: tuple[int, int]) -> None:
        """Build and cache everything for frames of this size now, however long it takes. Other calls go on."""
        for shape in self._shapes(size_wh):
            with self._lock:
                runner = self._runner(shape)
            runner.wait_for_build()
            with self._lock:
                runner.run()

    def __call__(self, image: Image | Picture) -> Detections:
        """Detect in one (height, width, 3) uint8 BGR picture."""
        return self.detect_batch([image])[0]

    def detect_batch(self, images: Sequence[Image | Picture]) -> list[Detections]:
        """Detect in pictures of any sizes. Those of one shape run together, which is faster."""
        return [one.detections for one in self.detect_shots([Shot(as_picture(image)) for image in images])]

    def detect_shots(self, shots: Sequence[Shot], tiler: Tiler | None = None) -> Iterator[Tiled]:
        """`detect_batch`, which also tells each picture's tiles. A camera's frames come with its own `tiler`."""
        (thresholds, allowed), tiling = self._filter, self.tiling
        applies = [tiling.applies(shot.picture.size_wh) for shot in shots]
        floor = min(thresholds.confidence, WEAK) if any(applies) else thresholds.confidence
        network = functools.partial(self._detect_whole, confidence=floor, iou=thresholds.iou)
        for shot, tiles, whole in zip(shots, applies, network([shot.picture for shot in shots]), strict=True):
            found, tile, picture = (
                (tiler or self._tiler)(tiling, network, shot, whole) if tiles else (whole, None, shot.picture)
            )
            wanted = allowed[found.class_ids]
            if floor < thresholds.confidence:
                wanted &= found.scores > thresholds.confidence
            yield Tiled(found[np.flatnonzero(wanted)[: thresholds.max_detections]], tile, picture)

    def _detect_whole(self, pictures: Sequence[Picture], confidence: float, iou: float) -> list[Detections]:
        with self._lock:
            try:
                return self._detect(pictures, confidence, iou)
            except NotFiniteError:
                self._fall_back_to_fp32()
        return self._detect_whole(pictures, confidence, iou)

    def logits(self, image: Image) -> Logits:
        """The network's raw outputs for one picture, by which back ends can be compared."""
        picture = as_picture(image)
        with self._lock:
            runner = self._runner(self._shape(picture.size_wh))
            self.letterbox(picture.size_wh).draw(picture.pixels, runner.canvas[0])
            boxes, classes = runner.run()
            return boxes.copy(), classes.copy()

    def _fall_back_to_fp32(self) -> None:
        problem = f"{self.backend} gave NaN"
        if self.backend.precision == "fp32":
            raise BackendError(f"{problem}: the model or the device is faulty.")
        log.warning("%s; changing to fp32.", problem)
        self._select(self.device, self.backend.name, "fp32", [*self.backend.problems, problem])

    def _keep(self, runner: Runner) -> None:
        self._runners[runner.shape] = runner
        if len(self._runners) > MAX_SHAPES:
            self._runners.popitem(last=False)
        release_free_pages()

    def _runner(self, shape: Shape) -> Runner:
        if self._pid != os.getpid():
            self._select(self.device, self.backend.name, self.backend.precision, [])
        if shape not in self._runners:
            self._keep(self.backend.runner(shape))
        self._runners.move_to_end(shape)
        return self._runners[shape]

    def _detect(self, pictures: Sequence[Picture], confidence: float, iou: float) -> list[Detections]:
        boxes = [dataclasses.replace(self.letterbox(one.shape_wh), source_wh=one.size_wh) for one in pictures]
        results: dict[int, Detections] = {}
        for canvas_hw in {box.canvas_hw for box in boxes}:
            rows = [row for row, box in enumerate(boxes) if box.canvas_hw == canvas_hw]
            size = self.backend.batch_size if len(pictures) > 1 else 1
            runner = self._runner((size, *canvas_hw))
            for start in range(0, len(rows), size):
                batch = rows[start : start + size]
                for slot, row in enumerate(batch):
                    boxes[row].draw(pictures[row].pixels, runner.canvas[slot])
                box_logits, class_logits = runner.run_first(len(batch))
                self.answered_at = time.monotonic()
                for slot, row in enumerate(batch):
                    results[row] = self._decode(box_logits[slot], class_logits[slot], boxes[row], confidence, iou)
        return [results[row] for row in range(len(pictures))]

    def _decode(
        self, box_logits: Floats, class_logits: Floats, letterbox: Letterbox, confidence: float, iou: float
    ) -> Detections:
        anchors, class_ids, scores = postprocess.confident_anchors(class_logits, confidence)
        xyxy = postprocess.decode_boxes(box_logits, anchors, letterbox.canvas_hw, self.model.strides)
        rows = postprocess.nms(xyxy, scores, class_ids, iou)
        xyxy = letterbox.to_source(xyxy[rows])
        found = Detections(xyxy, scores[rows], class_ids[rows], self.class_names)
        in_frame = (xyxy[:, 2:] > xyxy[:, :2]).all(1)  # a box that lies wholly in the padding is clipped to nothing
        return found[in_frame]


def as_picture(image: Image | Picture) -> Picture:
    """A caller's array, checked."""
    if isinstance(image, Picture):
        return image
    if not isinstance(image, np.ndarray) or image.dtype != np.uint8 or image.shape[2:] != (3,) or not image.size:
        given = f"{image.dtype} of shape {image.shape}" if isinstance(image, np.ndarray) else type(image).__name__
        raise FrameError(
            f"Expected a uint8 BGR array of shape (height, width, 3), not {given}. `cv2.imread(path)` gives one, or "
            "None if the path is wrong; `cv2.cvtColor` converts grey or RGB."
        )
    return Picture.of(image)
