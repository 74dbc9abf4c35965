"""The rows of YOLO labels: a class index, and a box, a box with keypoints or a polygon, in fractions of the image.

A score, a track id or both may follow. A row does not say which of these it holds, so its neighbours decide.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from uw_perception.datasets.shapes import Box, box_around, centred_box

_FRACTION_RANGE = (-0.25, 1.25)  # boxes may overhang the edge; pixels are far beyond this
Row = Sequence[float]
"""The numbers after the class index."""


@dataclass(frozen=True)
class Layout:
    """What one folder's rows hold.

    Attributes:
        keypoint_values: How many numbers follow the box for its keypoints.
        tracked: Every row ends in a score and a track id.
    """

    keypoint_values: int = 0
    tracked: bool = False

    def _shape_length(self, row: Row) -> int:
        if self.keypoint_values and len(row) - 4 - self.keypoint_values in (0, 1, 2):
            return 4 + self.keypoint_values
        return len(row) - (1 if len(row) % 2 else 2 if self.tracked and len(row) > 4 else 0)

    def has_score(self, row: Row) -> bool:
        return any(0 < value < 1 for value in row[self._shape_length(row) :])

    def box(self, row: Row) -> Box:
        """The row's upright box. Raises ValueError if it has none."""
        if len(row) < 4:
            raise ValueError(f"expected `class x y width height` or a polygon, not {len(row) + 1} values")
        length = self._shape_length(row)
        values = row[:4] if length == 4 + self.keypoint_values else row[:length]
        if min(values) < _FRACTION_RANGE[0] or max(values) > _FRACTION_RANGE[1]:
            raise ValueError("these look like pixels; YOLO's values are fractions of the image, from 0 to 1")
        return centred_box(*values) if len(values) == 4 else box_around(values)


def _ends_in_score_and_id(rows: Sequence[Row]) -> bool:
    """A polygon may end in 1 too, at the picture's edge, but hardly every one, and hardly a triangle."""
    return all(len(row) > 4 and not len(row) % 2 and row[-1] >= 1 and row[-1].is_integer() for row in rows) and (
        any(row[-1] > 1 for row in rows) or all(len(row) == 6 for row in rows) or len(rows) > 5
    )


def _has_visibility_flags(rows: Sequence[Row]) -> bool:
    """Whether keypoints come as x, y and 0, 1 or 2. The corners of polygons can be 0 and 1, but not all of them."""
    flags = [flag for row in rows for flag in row[6::3]]
    return not (len(rows[0]) - 4) % 3 and set(flags) <= {0, 1, 2} and (2 in flags or len(flags) > 5)


def _looks_like_keypoints(row: Row, stride: int) -> bool:
    """Whether the later points lie in the box that the first four numbers give, while the second "point" does not."""
    x1, y1, x2, y2 = centred_box(*row[:4])
    points = [point for point in zip(row[4::stride], row[5::stride], strict=False) if any(point)]
    inside = [x1 - 0.01 <= x <= x2 + 0.01 and y1 - 0.01 <= y <= y2 + 0.01 for x, y in [(row[2], row[3]), *points]]
    return not (len(row) - 4) % stride and not inside[0] and all(inside[1:])


def find_layout(rows: Sequence[Row]) -> Layout:
    """The layout of these rows, of a dataset that declares no keypoints. Raises ValueError if it is in doubt."""
    if not rows:
        return Layout()
    if _ends_in_score_and_id(rows) and not _has_visibility_flags(rows):
        return Layout(tracked=True)
    if len({len(row) for row in rows}) == 1 and len(rows[0]) > 5:
        if _has_visibility_flags(rows):
            return Layout(len(rows[0]) - 4)
        for stride in (2, 3):
            if 2 * sum(_looks_like_keypoints(row, stride) for row in rows) > len(rows):
                raise ValueError(
                    "look like boxes with keypoints, but could be polygons. If they are keypoints, give a data.yaml "
                    f"with `kpt_shape: [{(len(rows[0]) - 4) // stride}, {stride}]`; if not, with `kpt_shape: [0, 0]`"
                )
    return Layout()
