import numpy as np
import pytest

from benchmarks.tracking import UltralyticsTracker, identity_switches
from uw_perception import Detections
from uw_perception.sources.synthetic import SyntheticDive
from uw_perception.tracking.tracker import Tracker

STEP = 10**9 // 30


def field(seed=0, count=12):
    """Animals of various sizes, well apart."""
    rng = np.random.default_rng(seed)
    corners = np.stack(np.divmod(rng.choice(48, count, replace=False), 6), 1) * 140 + rng.uniform(0, 60, (count, 2))
    return np.hstack([corners, corners + rng.uniform(25, 60, (count, 2))]), rng.integers(0, 3, count)


def ids(tracker, xyxy, class_ids, stamp, score=0.8):
    return tracker.update(Detections.of(xyxy, class_ids, "abc", [score] * len(xyxy)), stamp).track_ids.tolist()


@pytest.mark.parametrize("seed", range(10))
def test_any_boxes_come_back_unchanged_with_distinct_ids(seed):
    rng, tracker = np.random.default_rng(seed), Tracker()
    for _ in range(40):
        count = rng.choice([0, 1, 5, 40])
        given = Detections.of(
            np.sort(rng.random((count, 2, 2)), 1) * 200, rng.integers(0, 3, count), "abc", rng.random(count)
        )
        tracked = tracker.update(given, int(rng.choice([0, 1, STEP, 10**18]) * rng.integers(3)))
        assert list(tracked) == list(given) and len(set(tracked.ids) - {""}) == count


@pytest.mark.parametrize("seed", range(10))
def test_ids_survive_speed_jerks_and_dropped_frames(seed):
    (xyxy, class_ids), tracker = field(seed), Tracker()
    first = ids(tracker, xyxy, class_ids, STEP)
    for frame in [2, 3, 4, 5, 14, 15, 16, 17, 18, 19, 27]:
        shift = np.array([70, -20]) * frame + (frame >= 17) * np.array([-150, 220])  # more than a box's size a frame
        order = np.random.default_rng(frame).permutation(len(xyxy))
        assert ids(tracker, (xyxy + np.tile(shift, 2))[order], class_ids[order], frame * STEP) == [
            first[i] for i in order
        ]


def test_a_track_outlasts_a_gap_a_low_score_and_a_wrong_class():
    tracker, box = Tracker(), np.array([[0, 0, 40, 40]])
    for frame in range(1, 6):
        assert ids(tracker, box + 5 * frame, [0], frame * STEP) == [1]
    for frame in range(6, 20):
        ids(tracker, [], [], frame * STEP)
    assert ids(tracker, box + 100, [1], 20 * STEP, score=0.3) == [1]
    for frame in range(21, 60):
        ids(tracker, [], [], frame * STEP)
    assert ids(tracker, box + 300, [0], 60 * STEP) == [2]


def test_time_jumping_back_starts_new_tracks_and_zero_stamps_work():
    (xyxy, class_ids), tracker = field(), Tracker()
    first = ids(tracker, xyxy, class_ids, 100 * STEP)
    after = ids(tracker, xyxy, class_ids, 0)
    assert not set(first) & set(after) and ids(tracker, xyxy + 3, class_ids, 0) == after


@pytest.mark.parametrize("every", [1, 4])
def test_it_groups_boxes_as_ultralytics_bytetrack_does(every):
    dive, rng = SyntheticDive(200, (640, 360)), np.random.default_rng(0)
    trackers, pairs, results = (Tracker(), UltralyticsTracker()), set(), []
    for index in range(0, 200, every):
        truth = dive.truth(index)
        seen = truth[rng.random(len(truth)) > 0.05]
        noisy = Detections.of(
            seen.xyxy + rng.normal(0, 0.7, seen.xyxy.shape),
            seen.class_ids,
            seen.names,
            rng.uniform(0.6, 0.9, len(seen)),
        )
        ours, theirs = (tracker.update(noisy, (index + 1) * STEP) for tracker in trackers)
        pairs |= {pair for pair in zip(theirs.ids, ours.ids, strict=True) if pair[0]}
        results.append((truth, ours))
    assert len(pairs) > 15 and len(pairs) <= len(dict(pairs)) + 1  # each of their tracks is one of ours
    assert identity_switches(results) <= 1


def test_a_crowd_of_thousands_keeps_its_ids():
    rng, tracker = np.random.default_rng(0), Tracker()
    corners = np.stack(np.divmod(np.arange(5000), 70), 1) * 50 + rng.uniform(0, 10, (5000, 2))
    xyxy, class_ids = np.hstack([corners, corners + 30]), rng.integers(0, 3, 5000)
    first = ids(tracker, xyxy, class_ids, STEP)
    assert ids(tracker, (xyxy + 4)[::-1], class_ids[::-1], 2 * STEP) == first[::-1]


@pytest.mark.parametrize("burst", [2, 3, 8, 15])
def test_frames_that_are_stamped_in_bursts_keep_their_ids(burst):
    (xyxy, class_ids), tracker, rng = field(count=3), Tracker(), np.random.default_rng(0)
    for frame in range(120):
        stamp = (frame // burst + 1) * burst * STEP + frame % burst * 10**5
        moved = xyxy + np.array([16, 0, 16, 0]) * frame + rng.normal(0, 1, xyxy.shape)
        assert ids(tracker, moved, class_ids, stamp) == [1, 2, 3]
