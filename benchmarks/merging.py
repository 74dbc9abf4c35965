"""What merging does to the boxes on labelled frames: `python -m benchmarks.merging --data DATASET`."""

from __future__ import annotations

import argparse
import statistics
import time
from dataclasses import replace

import numpy as np

from uw_perception import Detector, open_source
from uw_perception.core.defaults import CONFIDENCE, DEFAULT_MODEL
from uw_perception.core.detections import box_iou
from uw_perception.datasets.classes import ClassMatch
from uw_perception.datasets.discovery import open_ground_truth
from uw_perception.evaluation.metrics import confusion_matrix
from uw_perception.evaluation.runs import EvaluationPass, ScoredFrame, marking_repeats, run_model
from uw_perception.pipeline.merge import distinct

MIN_IOU = 0.5


def neighbours_found(frame: ScoredFrame) -> int:
    """How many labelled animals whose box overlaps another's have a published box of their class."""
    truth, found = frame.truth, frame.published
    overlaps = (box_iou(truth.xyxy, truth.xyxy) > 0).sum(1) > 1
    fits = (box_iou(truth.xyxy, found.xyxy) >= MIN_IOU) & (truth.class_ids[:, None] == found.class_ids)
    return int((overlaps & fits.any(1)).sum())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", required=True)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    options = parser.parse_args()
    truth = open_ground_truth(open_source(options.data, preferred_split="valid"))
    plain = run_model(Detector.load(options.model), EvaluationPass(truth, ClassMatch(truth.names))).frames
    merged = [replace(frame, found=marking_repeats(frame.found, True)) for frame in plain]
    for name, frames in {"NMS alone": plain, "Merged": merged}.items():
        matrix = confusion_matrix(frames, CONFIDENCE)
        right, boxes, animals = int(np.trace(matrix)), int(matrix[:, :-1].sum()), int(matrix[:-1].sum())
        print(
            f"{name:<10} {right} right and {boxes - right} false boxes, precision {right / boxes:.1%}, "
            f"recall {right / animals:.1%}, {sum(map(neighbours_found, frames))} overlapping neighbours found"
        )
    seconds = []
    for frame in plain:
        started = time.perf_counter()
        distinct(frame.found)
        seconds.append(time.perf_counter() - started)
    print(f"Merging takes {1000 * statistics.median(seconds):.2f} ms a frame.")


if __name__ == "__main__":
    main()
