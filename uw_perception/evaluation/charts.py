"""The report's charts, as data URIs."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from uw_perception.core.frames import NANOSECONDS
from uw_perception.evaluation.degradation import EFFECTS
from uw_perception.evaluation.metrics import Scores
from uw_perception.outputs.charts import chart, legend

MAX_CLASSES = 12
_MAX_BINS = 160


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
    names = [f"{(*scores.run.frames[0].truth.names, 'nothing')[index]:.24}" for index in drawn]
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
            axes.stairs(means, edges, label=label, color=colour, fill=label == "labelled objects")
        axes.margins(x=0)
        axes.legend(ncol=3, loc="lower right", bbox_to_anchor=(1, 1), frameon=False, borderaxespad=0)
        return figure.uri()


def degradation(all_scores: Sequence[Scores]) -> str:
    """Each detector's scores in worse and worse water, as an image URI."""
    with chart(10.6, 3) as figure:
        for axes, (effect, (_, unit, _)) in zip(
            figure.subplots(1, len(EFFECTS), sharey=True), EFFECTS.items(), strict=True
        ):
            for scores in all_scores:
                points = scores.summary["degradation"][effect]
                axes.plot([point["level"] for point in points], [100 * point["map50"] for point in points], marker="o")
            axes.set(xlabel=f"{effect.capitalize()} ({unit})", ylim=(0, 100))
        figure.axes[0].set_ylabel("mAP50")
        legend(figure.axes[0], [scores.run.name for scores in all_scores])
        return figure.uri()
