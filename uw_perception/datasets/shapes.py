"""Upright boxes around the shapes that labelling tools draw."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence

from uw_perception.core.detections import Detections
from uw_perception.datasets.label import finite_numbers

Box = list[float]
"""Left, top, right and bottom."""


def box_around(coordinates: Sequence[object]) -> Box:
    """The box around points given as x, y, x, y and so on. Raises one of `MALFORMED` for anything else."""
    values = finite_numbers(coordinates)
    if not values or len(values) % 2:
        raise ValueError("expected pairs of x and y")
    return [min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])]


def centred_box(x: float, y: float, width: float, height: float) -> Box:
    """The box of this size around a centre."""
    return [x - width / 2, y - height / 2, x + width / 2, y + height / 2]


def rotated_box(box: Box, degrees: float, *, ellipse: bool = False) -> Box:
    """The upright box around a rectangle, or the ellipse within it, that is rotated about its centre."""
    if not degrees:
        return box
    x1, y1, x2, y2 = box
    cos, sin = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
    parts = ((x2 - x1) * cos, (y2 - y1) * sin), ((x2 - x1) * sin, (y2 - y1) * cos)
    width, height = (math.hypot(*pair) if ellipse else sum(pair) for pair in parts)
    return centred_box((x1 + x2) / 2, (y1 + y2) / 2, width, height)


class Shapes:
    """The shapes drawn on one picture. `boxless` counts the points and lines, which give no box."""

    def __init__(self) -> None:
        self._boxes: dict[tuple[str, Hashable], Box] = {}
        self.boxless = 0

    def add(self, name: str, box: Box | None, group: str | None = None) -> None:
        """Add a shape. Those of one class and `group` are parts of one animal, as when a rock hides its middle."""
        if box is None:
            self.boxless += 1
            return
        key = name, len(self._boxes) if group is None else group
        self._boxes[key] = box_around([*self._boxes[key], *box]) if key in self._boxes else box

    @property
    def unusable(self) -> bool:
        """Whether something is marked, but nothing is boxed. Such a picture is unlabelled rather than empty."""
        return bool(self.boxless) and not self._boxes

    def objects(self) -> Detections:
        return Detections.from_labels(list(self._boxes.values()), [name for name, _ in self._boxes])


def boxless_notes(count: int) -> list[str]:
    """What a report says of this many points and lines."""
    note = f"{count} points, lines or skeletons give no box and are left out, as are pictures that have nothing else."
    return [note] if count else []
