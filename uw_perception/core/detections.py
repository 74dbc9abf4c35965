"""The boxes of one frame, predicted or labelled."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from uw_perception.core.drawing import Colour, class_colour, drawing_side, write_text
from uw_perception.core.errors import ConfigError
from uw_perception.core.frames import Image


@dataclass(frozen=True, eq=False)
class Detections:
    """N boxes in source pixels. A detector's are sorted by falling score; labels have score 1.

    Attributes:
        xyxy: (N, 4) left, top, right, bottom.
        scores: (N,) confidence from 0 to 1.
        class_ids: (N,) indices into `names`.
        names: Every class of the model or dataset, not only those present.
        track_ids: (N,) each box's individual, or -1 where it has none; None without tracking.
        data: Further arrays by name, each with a row for every box. They follow the boxes through indexing.
    """

    xyxy: NDArray[np.float32]
    scores: NDArray[np.float32]
    class_ids: NDArray[np.intp]
    names: tuple[str, ...]
    track_ids: NDArray[np.intp] | None = None
    data: Mapping[str, NDArray[Any]] = field(default_factory=dict)

    @classmethod
    def of(
        cls, xyxy: ArrayLike, class_ids: ArrayLike, names: Sequence[str], scores: ArrayLike | None = None
    ) -> Detections:
        """Build from lists or arrays of any type; without `scores` every box gets 1."""
        boxes = np.asarray(xyxy, np.float32).reshape(-1, 4)
        return cls(
            boxes,
            np.ones(len(boxes), np.float32) if scores is None else np.asarray(scores, np.float32),
            np.asarray(class_ids, np.intp),
            tuple(names),
        )

    @classmethod
    def from_labels(cls, xyxy: ArrayLike, labels: Sequence[str], scores: ArrayLike | None = None) -> Detections:
        """Build from each box's class name."""
        index = {name: i for i, name in enumerate(dict.fromkeys(labels))}
        return cls.of(xyxy, [index[label] for label in labels], tuple(index), scores)

    def scaled(self, from_wh: tuple[int, int], to_wh: tuple[int, int]) -> Detections:
        """The same boxes in a resized picture."""
        return replace(self, xyxy=(self.xyxy * (np.array(to_wh * 2) / (from_wh * 2))).astype(np.float32))

    def with_data(self, **arrays: ArrayLike) -> Detections:
        """The same boxes, with these arrays added to `data`."""
        added = {name: np.asarray(values) for name, values in arrays.items()}
        for name, array in added.items():
            if array.shape[:1] != (len(self),):
                raise ConfigError(f"{name} has the shape {array.shape}, but needs a row for each of {len(self)} boxes.")
        return replace(self, data={**self.data, **added})

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, rows: NDArray[np.bool_] | NDArray[np.intp] | slice | int) -> Detections:
        """Some of the boxes. A single number gives a `Detections` of one."""
        rows = np.array([rows]) if isinstance(rows, (int, np.integer)) else rows
        track_ids = None if self.track_ids is None else self.track_ids[rows]
        data = {name: array[rows] for name, array in self.data.items()}
        return Detections(self.xyxy[rows], self.scores[rows], self.class_ids[rows], self.names, track_ids, data)

    def __iter__(self) -> Iterator[tuple[list[float], float, str]]:
        """Yield `(xyxy, score, class name)` as plain Python values."""
        return zip(self.xyxy.tolist(), self.scores.tolist(), self.labels, strict=True)

    def __repr__(self) -> str:
        rows = (f"\n  {label} {score:.2f} at {[round(value) for value in xyxy]}" for xyxy, score, label in self)
        return f"Detections({len(self)}){''.join(rows)}"

    def draw(self, image: Image) -> Image:
        """A copy of the BGR picture in which these were found, with the boxes on it."""
        drawn = image.copy()
        self.draw_on(drawn, (image.shape[1], image.shape[0]))
        return drawn

    def draw_on(
        self,
        image: Image,
        size_wh: tuple[int, int],
        *,
        colour: Colour | None = None,
        as_truth: bool = False,
        ids_only: bool = False,
    ) -> None:
        """Draw the boxes of a frame of `size_wh` on a scaled `image`. Ground truth is named below its box."""
        thickness = max(1, round(drawing_side(image) / 600))
        rows = list(
            zip(self.scaled(size_wh, (image.shape[1], image.shape[0])), self.class_ids.tolist(), self.ids, strict=True)
        )
        for (xyxy, score, label), class_id, track in reversed(rows):  # the best on top
            left, top, right, bottom = map(round, xyxy)
            ink = colour or class_colour(class_id)
            cv2.rectangle(image, (left, top), (right, bottom), ink, thickness)
            text = track if ids_only else label if as_truth else f"{label}{track and ' #'}{track} {score:.2f}"
            write_text(image, text, left, bottom if as_truth else top, ink, below=as_truth)

    @property
    def labels(self) -> list[str]:
        """The class name of each box."""
        return [self.names[i] for i in self.class_ids.tolist()]

    @property
    def ids(self) -> list[str]:
        """The track of each box as text, empty where it has none."""
        return (
            [""] * len(self) if self.track_ids is None else [str(i) if i >= 0 else "" for i in self.track_ids.tolist()]
        )


def class_key(name: str) -> str:
    """The form in which class names are compared."""
    return name.strip().casefold()


def distinct_names(names: Iterable[str]) -> tuple[str, ...]:
    """Each class once, in its first spelling."""
    spellings: dict[str, str] = {}
    for name in names:
        spellings.setdefault(class_key(name), name)
    return tuple(spellings.values())


def box_areas(xyxy: NDArray[np.float32]) -> NDArray[np.float32]:
    """The area of each of (N, 4) boxes."""
    return (xyxy[:, 2] - xyxy[:, 0]) * (xyxy[:, 3] - xyxy[:, 1])


def box_intersections(a_xyxy: NDArray[np.float32], b_xyxy: NDArray[np.float32]) -> NDArray[np.float32]:
    """The area that each pair shares: (N, 4) and (M, 4) give (N, M)."""
    # One plane a coordinate: numpy is several times slower on a short last axis.
    (ax1, ay1, ax2, ay2), (bx1, by1, bx2, by2) = a_xyxy.T[..., None], np.ascontiguousarray(b_xyxy.T)
    width, height = np.minimum(ax2, bx2) - np.maximum(ax1, bx1), np.minimum(ay2, by2) - np.maximum(ay1, by1)
    return np.asarray(width.clip(0) * height.clip(0))


def box_iou(a_xyxy: NDArray[np.float32], b_xyxy: NDArray[np.float32]) -> NDArray[np.float32]:
    """Intersection over union of every pair: (N, 4) and (M, 4) give (N, M)."""
    shared = box_intersections(a_xyxy, b_xyxy)
    return np.asarray(shared / np.maximum(box_areas(a_xyxy)[:, None] + box_areas(b_xyxy) - shared, 1e-9), np.float32)
