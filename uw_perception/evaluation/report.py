"""Write `metrics.json`, `detections.json`, and `report.html` with its charts."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from uw_perception.core.frames import NANOSECONDS, Picture
from uw_perception.core.lettering import legible
from uw_perception.datasets.ground_truth import GroundTruth
from uw_perception.evaluation.coco_scorer import SCORER
from uw_perception.evaluation.degradation import EFFECTS
from uw_perception.evaluation.metrics import FEW_BOXES, Scores, difference
from uw_perception.imaging.annotation import annotate, resized
from uw_perception.outputs.coco import coco_file
from uw_perception.outputs.reports import chart, jpeg_uri, legend, pictures_again, write_page
from uw_perception.sources.source import Source

MAX_CLASSES = 12
_MAX_BINS = 160
WORST_FRAMES = 6
_PICTURE_SIZE = 800
_TRUTH_COLOUR, _FOUND_COLOUR = (255, 255, 255), (0, 170, 255)


def _commonest(scores: Scores) -> list[int]:
    """The classes to draw: those with the most boxes, labelled or detected."""
    counts = scores.confusion.sum(0)[:-1] + scores.confusion.sum(1)[:-1]
    return sorted(int(i) for i in np.argsort(-counts, kind="stable")[:MAX_CLASSES] if counts[i])


def precision_recall(scores: Scores) -> str:
    """The precision-recall curves, as an image URI."""
    names = scores.run.frames[0].truth.names
    drawn = [index for index in _commonest(scores) if not np.isnan(scores.curves[0, index])]
    with chart(5.2, 4) as figure:
        axes = figure.add_subplot(xlabel="Recall", ylabel="Precision at IoU 0.5", xlim=(0, 1), ylim=(0, 1.02))
        axes.plot(np.linspace(0, 1, 101), scores.curves[:, drawn])
        legend(axes, [names[index] for index in drawn])
        return figure.uri()


def confusion(scores: Scores) -> str:
    """The confusion matrix, as an image URI."""
    drawn = [*_commonest(scores), len(scores.confusion) - 1]
    names = [legible((*scores.run.frames[0].truth.names, "nothing")[index][:24]) for index in drawn]
    counts = scores.confusion[np.ix_(drawn, drawn)]
    shares = counts / np.maximum(counts.sum(1, keepdims=True), 1)
    with chart(5.2, 4) as figure:
        axes = figure.add_subplot(xlabel="Detected as", ylabel="Labelled as")
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
        axes.set_xticks(range(len(names)), names, rotation=30, ha="right")
        axes.set_yticks(range(len(names)), names)
        axes.grid(False)
        for row, column in zip(*counts.nonzero(), strict=True):
            axes.text(
                column,
                row,
                str(counts[row, column]),
                ha="center",
                va="center",
                color="white" if shares[row, column] > 0.55 else "black",
            )
        return figure.uri()


def time_line(scores: Scores, timed: bool) -> str:
    """The errors along the source, as an image URI."""
    frames = scores.run.frames
    places = np.array([(f.time_ns - frames[0].time_ns) / NANOSECONDS if timed else f.index for f in frames])
    counts, edges = np.histogram(places, min(_MAX_BINS, len(frames)))
    series: dict[str, ArrayLike] = {
        "labelled objects": [len(frame.truth) for frame in frames],
        "missed": scores.misses,
        "false detections": scores.false,
    }
    with chart(10.6, 2.6) as figure:
        axes = figure.add_subplot(
            xlabel="Seconds from the first scored frame" if timed else "Image number", ylabel="Mean per frame"
        )
        for (label, values), colour in zip(series.items(), ("#c9d6dd", "C3", "C0"), strict=True):
            means = np.histogram(places, edges, weights=np.asarray(values))[0] / np.where(counts, counts, np.nan)
            if scores.run.has_objects or values is scores.false:
                axes.stairs(means, edges, label=label, color=colour, fill=label == "labelled objects")
        axes.margins(x=0)
        axes.legend(ncol=3, loc="lower right", bbox_to_anchor=(1, 1), frameon=False, borderaxespad=0)
        return figure.uri()


def degradation(all_scores: Sequence[Scores]) -> str:
    """Each detector's mAP50 in worse and worse water, or its false boxes if there is no mAP, as an image URI."""
    has_map = all_scores[0].run.has_objects
    with chart(10.6, 3) as figure:
        for axes, (effect, (_, unit, _)) in zip(
            figure.subplots(1, len(EFFECTS), sharey=True), EFFECTS.items(), strict=True
        ):
            for scores in all_scores:
                points = scores.summary["degradation"][effect]
                values = [100 * point["map50"] if has_map else point["false_boxes_per_empty_frame"] for point in points]
                axes.plot([point["level"] for point in points], values, marker="o", clip_on=False)
            axes.set_xlabel(f"{effect.capitalize()} ({unit})")
        figure.axes[0].set(ylabel="mAP50" if has_map else "False boxes a frame", ylim=(0, 100 if has_map else None))
        legend(figure.axes[0], [scores.run.name for scores in all_scores])
        return figure.uri()


def _worst(scores: Scores) -> list[int]:
    """The frames with the most errors, at most one from each stretch, as neighbours show the same thing."""
    errors = scores.misses + scores.false
    stretches = np.array_split(np.arange(len(errors)), min(len(errors), 4 * WORST_FRAMES))
    peaks = [int(stretch[errors[stretch].argmax()]) for stretch in stretches]
    return sorted((peak for peak in peaks if errors[peak]), key=lambda peak: -errors[peak])[:WORST_FRAMES]


def _gallery(scores: Scores, pictures: dict[int, Picture]) -> list[dict[str, Any]]:
    items = []
    for position in _worst(scores):
        scored = scores.run.frames[position]
        if (picture := pictures.get(scored.index)) is None:
            continue
        image = annotate(picture, scored.truth, _PICTURE_SIZE, enlarge=True, colour=_TRUTH_COLOUR, as_truth=True)
        confident = scored.published_above(scores.summary["confidence"])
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
        "differences": [difference(first, other) for other in others if first.run.has_objects],
    }


def result_names(detectors: int) -> list[str]:
    """The files of an evaluation, those with each detector's boxes first."""
    further = (f"detections-{number}.json" for number in range(2, detectors + 1))
    return ["detections.json", *further, "metrics.json", "report.html"]


def write_results(folder: Path, source: Source, all_scores: Sequence[Scores], metrics: dict[str, Any]) -> None:
    """Write the `result_names` into an empty folder. What the source notes meanwhile is added to `metrics`."""
    for name, scores in zip(result_names(len(all_scores)), all_scores, strict=False):
        with coco_file(folder / name, scores.run.frames[0].truth.names) as add:
            for frame in scores.run.frames:
                add(frame.index, frame.name, frame.stamp_ns, frame.size_wh, frame.ranked)
    worst = {scores.run.frames[position].index for scores in all_scores for position in _worst(scores)}
    pictures = {
        index: Picture(resized(pixels, _PICTURE_SIZE), size_wh)
        for index, (pixels, size_wh) in pictures_again(source, worst, _PICTURE_SIZE)
    }
    sections = [
        {
            **scores.summary,
            "curves": precision_recall(scores) if scores.run.has_objects else None,
            "confusion": confusion(scores) if scores.run.has_objects else None,
            "time_line": time_line(scores, source.timed),
            "gallery": _gallery(scores, pictures),
            "errors": int(scores.misses.sum() + scores.false.sum()),
        }
        for scores in all_scores
    ]
    fall = degradation(all_scores) if all("degradation" in one.summary for one in all_scores) else None
    metrics["notes"] = list(dict.fromkeys([*source.notes, *metrics["notes"]]))
    (folder / "metrics.json").write_text(json.dumps(metrics, indent=2, allow_nan=False) + "\n")
    write_page(
        folder / "report.html",
        "evaluation.html",
        metrics=metrics,
        models=sections,
        fall=fall,
        timed=source.timed,
        few=FEW_BOXES,
    )
