import numpy as np
import pytest

from uw_perception import Detections, UwPerceptionError

THREE = Detections.of([[0, 0, n, n] for n in (1, 2, 3)], [0, 1, 0], "ab")


@pytest.mark.parametrize(
    ("rows", "kept"),
    [(slice(0), []), (1, [1]), (slice(1, None), [1, 2]), (np.array([2, 0]), [2, 0]), (np.arange(3) != 1, [0, 2])],
)
def test_data_follows_the_boxes(rows, kept):
    some = THREE.with_data(number=[0, 1, 2]).with_data(position=np.eye(3))[rows]
    assert some.data["number"].tolist() == some.data["position"].argmax(1).tolist() == kept
    assert some.xyxy[:, 2].tolist() == [number + 1 for number in kept]


def test_data_needs_a_row_for_each_box():
    with pytest.raises(UwPerceptionError, match="each of 3 boxes"):
        THREE.with_data(length=[1, 2])
