"""Write `metrics.json`, `detections.json` and `report.html`."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from uw_perception.core.frames import NANOSECONDS, Frame
from uw_perception.datasets.ground_truth import GroundTruth
from uw_perception.evaluation import charts
from uw_perception.evaluation.coco_scorer import SCORER
from uw_perception.evaluation.metrics import FEW_BOXES, Scores, difference
from uw_perception.imaging.annotation import annotate
from uw_perception.outputs.coco import coco_file
from uw_perception.outputs.pages import jpeg_uri, write_page
from uw_perception.sources.source import Source

WORST_FRAMES = 6
_PICTURE_SIZE = 800
_TRUTH_COLOUR, _FOUND_COLOUR = (255, 255, 255), (0, 170, 255)


def _worst(scores: Scores) -> list[int]:
    """The frames with the most errors, at most one from each stretch, as neighbours show the same thing."""
    errors = scores.misses + scores.false
    stretches = np.array_split(np.arange(len(errors)), min(len(errors), 4 * WORST_FRAMES))
    peaks = [int(stretch[errors[stretch].argmax()]) for stretch in stretches]
    return sorted((peak for peak in peaks if errors[peak]), key=lambda peak: -errors[peak])[:WORST_FRAMES]


def _gallery(scores: Scores, frames: dict[int, Frame]) -> list[dict[str, Any]]:
    items = []
    for position in _worst(scores):
        scored = scores.run.frames[position]
        picture = frames[scored.index].load(_PICTURE_SIZE)
        image = annotate(picture, scored.truth, _PICTURE_SIZE, enlarge=True, colour=_TRUTH_COLOUR, as_truth=True)
        confident = scored.published[scored.published.scores > scores.summary["confidence"]]
        confident.draw_on(image, scored.size_wh, colour=_FOUND_COLOUR)
        seconds = (scored.time_ns - scores.run.frames[0].time_ns) / NANOSECONDS
        items.append(
            {
                "uri": jpeg_uri(image),
                "name": scored.name,
                "seconds": seconds,
                "missed": scores.misses[position],
                "false": scores.false[position],
            }
        )
    return items


def summarise(truth: GroundTruth, all_scores: Sequence[Scores]) -> dict[str, Any]:
    """The content of `metrics.json`. The first detector's figures are also at the top level."""
    first, *others = all_scores
    unlabelled = [f"{truth.unlabelled} frames have no labels and were left out."] if truth.unlabelled else []
    notes = [*truth.source.notes, *unlabelled, *(note for scores in all_scores for note in scores.summary["notes"])]
    return {
        "source": truth.source.name,
        "scorer": SCORER,
        **first.summary,
        "unlabelled_frames": truth.unlabelled,
        "notes": list(dict.fromkeys(notes)),
        "models": [scores.summary for scores in all_scores],
        "differences": [difference(first, other) for other in others],
    }


def result_names(detectors: int) -> list[str]:
    """The files of an evaluation, those with each detector's boxes first."""
    further = (f"detections-{number}.json" for number in range(2, detectors + 1))
    return ["detections.json", *further, "metrics.json", "report.html"]


def write_results(folder: Path, source: Source, all_scores: Sequence[Scores], metrics: dict[str, Any]) -> None:
    """Write the `result_names` into an empty folder."""
    (folder / "metrics.json").write_text(json.dumps(metrics, indent=2, allow_nan=False) + "\n")
    for name, scores in zip(result_names(len(all_scores)), all_scores, strict=False):
        with coco_file(folder / name, scores.run.frames[0].truth.names) as add:
            for frame in scores.run.frames:
                add(frame.index, frame.name, frame.stamp_ns, frame.size_wh, frame.found)
    worst = [scores.run.frames[position] for scores in all_scores for position in _worst(scores)]
    frames = {frame.index: frame for frame in source.fetch({frame.index: frame.stamp_ns for frame in worst})}
    sections = [
        {
            **scores.summary,
            "curves": charts.precision_recall(scores),
            "confusion": charts.confusion(scores),
            "time_line": charts.time_line(scores, source.timed),
            "gallery": _gallery(scores, frames),
        }
        for scores in all_scores
    ]
    fall = charts.degradation(all_scores) if all("degradation" in one.summary for one in all_scores) else None
    write_page(
        folder / "report.html",
        "evaluation.html",
        metrics=metrics,
        models=sections,
        fall=fall,
        timed=source.timed,
        few=FEW_BOXES,
    )
