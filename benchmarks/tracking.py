"""Count identity switches on the synthetic dive's real detections, beside Ultralytics' ByteTrack, and time both.

python -m benchmarks.tracking
"""

from __future__ import annotations

import statistics
import time
from collections.abc import Iterable
from dataclasses import replace
from types import SimpleNamespace

import numpy as np

from uw_perception import Detections, Detector
from uw_perception.core.detections import box_iou
from uw_perception.sources.synthetic import SyntheticDive
from uw_perception.tracking.tracker import Tracker


class UltralyticsTracker:
    """Its default settings. Boxes that it does not return get no id."""

    def __init__(self) -> None:
        from ultralytics.trackers.byte_tracker import BYTETracker
        from ultralytics.utils import ROOT, YAML

        self._tracker = BYTETracker(SimpleNamespace(**YAML.load(ROOT / "cfg/trackers/bytetrack.yaml")))

    def update(self, detections: Detections, _stamp_ns: int) -> Detections:
        from ultralytics.engine.results import Boxes

        rows = self._tracker.update(
            Boxes(np.column_stack([detections.xyxy, detections.scores, detections.class_ids]), (1, 1))
        )
        track_ids = np.full(len(detections), -1)
        if len(rows):
            track_ids[rows[:, -1].astype(int)] = rows[:, 4]
        return replace(detections, track_ids=track_ids)


def identity_switches(frames: Iterable[tuple[Detections, Detections]]) -> int:
    """As in CLEAR MOT: an animal keeps its id while a box with that id overlaps it by half; any change counts."""
    last: dict[str, str] = {}
    switches = 0
    for truth, tracked in frames:
        ids = tracked.ids
        for animal, overlaps in zip(truth.ids, box_iou(truth.xyxy, tracked.xyxy), strict=True):
            near = [ids[row] for row in np.argsort(-overlaps) if overlaps[row] >= 0.5 and ids[row]]
            if near and last.get(animal) not in near:
                switches += animal in last
                last[animal] = near[0]
    return switches


def main() -> None:
    dive, detector = SyntheticDive(900, spacing=130, seed=7), Detector.load()
    frames = [(frame.stamp_ns, dive.truth(frame.index), detector(frame.load(None))) for frame in dive]
    animals = len({animal for _, truth, _ in frames for animal in truth.ids})
    print(f"Synthetic dive: {animals} animals, {statistics.mean(len(found) for *_, found in frames):.0f} boxes a frame")
    kept = np.random.default_rng(0).random(len(frames)) < 0.2
    cases = {
        "every frame": frames,
        "every 10th": frames[::10],
        "80% dropped": [frames[i] for i in np.flatnonzero(kept)],
    }
    for case, chosen in cases.items():
        for name, tracker in {"uw_perception": Tracker(), "Ultralytics": UltralyticsTracker()}.items():
            results, seconds = [], []
            for stamp, truth, found in chosen:
                started = time.perf_counter()
                results.append((truth, tracker.update(found, stamp)))  # type: ignore[attr-defined]
                seconds.append(time.perf_counter() - started)
            with_id = statistics.mean(bool(track) for _, tracked in results for track in tracked.ids)
            median, slow = np.percentile(seconds, [50, 99]) * 1000
            print(
                f"{case:<13}{name:<15}{identity_switches(results):5} switches, "
                f"{with_id:4.0%} of boxes have an id, {median:.2f} ms (99%: {slow:.2f})"
            )


if __name__ == "__main__":
    main()
