import numpy as np
import pytest

from uw_perception import Detections
from uw_perception.core.detections import box_iou
from uw_perception.evaluation import evaluate
from uw_perception.pipeline.merge import distinct
from uw_perception.sources.any_source import open_source

ANIMAL = [0, 0, 100, 100]


@pytest.mark.parametrize(
    ("other", "other_class", "survives"),
    [
        ([2, 2, 98, 101], 1, False),  # another guess at its class
        ([0, 20, 100, 120], 0, False),  # a shifted box that NMS lets through
        ([55, 0, 105, 60], 0, False),  # a part, 90% inside
        ([55, 0, 105, 60], 1, False),
        ([10, 10, 30, 30], 0, False),
        ([-40, -40, 140, 140], 0, False),  # a loose box around it
        ([10, 10, 30, 30], 1, True),  # a small animal of another class on top of it
        ([50, 0, 150, 100], 0, True),  # a neighbour that touches
        ([70, 70, 120, 120], 1, True),
        ([200, 0, 300, 100], 0, True),
    ],
)
def test_a_second_box_goes_and_a_neighbour_stays(other, other_class, survives):
    assert distinct(Detections.of([other, ANIMAL], [other_class, 0], "ab", [0.4, 0.9])).tolist() == [survives, True]


def test_no_boxes():
    assert distinct(Detections.of([], [], "a")).tolist() == []


def test_a_box_that_has_gone_removes_no_other():
    chain = Detections.of([[x, 0, x + 100, 100] for x in (0, 25, 50)], [0] * 3, "a", [0.9, 0.8, 0.7])
    assert distinct(chain).tolist() == [True, False, True]


def crowd(seed):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0, 400, (60 * seed + 1, 2))
    xyxy = np.hstack([corners, corners + rng.uniform(5, 60, corners.shape)])
    return Detections.of(xyxy, rng.integers(0, 3, len(xyxy)), "abc", rng.random(len(xyxy)))


@pytest.mark.parametrize("seed", range(12))
def test_what_is_left_has_no_repeats(seed):
    left = crowd(seed)[distinct(crowd(seed))]
    assert distinct(left).all() and np.triu(box_iou(left.xyxy, left.xyxy), 1).max() <= 0.5


@pytest.mark.parametrize("seed", range(12))
def test_merging_and_raising_the_confidence_commute(seed):
    boxes = crowd(seed)
    assert distinct(boxes)[boxes.scores > 0.4].tolist() == distinct(boxes[boxes.scores > 0.4]).tolist()


def test_on_real_frames_neighbours_survive_and_map_is_untouched(data):
    source = open_source(data / "urpc2020", split="valid")
    source.files = source.files[::8]
    merged, plain = (evaluate(source, merge=merge).models[0] for merge in (True, False))
    assert (merged.map50, merged.map50_95) == (plain.map50, plain.map50_95)
    assert merged.precision > plain.precision + 0.02 and merged.recall > plain.recall - 0.01
