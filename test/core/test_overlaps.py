import numpy as np
import pytest

from uw_perception.core.detections import box_iou
from uw_perception.core.overlaps import pairs_above


@pytest.mark.parametrize("counts", [(0, 0), (0, 5), (300, 0), (1, 1), (256, 40), (257, 900), (1500, 1500)])
def test_the_pairs_are_those_of_comparing_all_with_all(counts):
    rng = np.random.default_rng(sum(counts))
    corners = (rng.uniform(-50, 500, (count, 2)) for count in counts)
    a, b = (np.hstack([one, one + rng.exponential(30, one.shape)]).astype(np.float32) for one in corners)
    rows, columns, ious = pairs_above(a, b, 0.05)
    expected = box_iou(a, b)
    assert sorted(np.column_stack([rows, columns]).tolist()) == np.argwhere(expected >= 0.05).tolist()
    np.testing.assert_allclose(ious, expected[rows, columns])
