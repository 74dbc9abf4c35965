"""Score the same frames in worse and worse simulated water."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from uw_perception.core.frames import Frame, Picture
from uw_perception.evaluation.coco_scorer import precision_table
from uw_perception.evaluation.empty_frames import EmptyFrames
from uw_perception.evaluation.metrics import Scores, mean_ap
from uw_perception.evaluation.runs import EvaluationPass, Run, run_model
from uw_perception.imaging.annotation import resized
from uw_perception.imaging.water import submerge_image
from uw_perception.inference.detector import Detector

# Effect: the argument of `submerge_image`, its unit, and its levels.
EFFECTS = {
    "turbidity": ("scattering", "optical depth", (0.3, 0.7, 1.2, 2.0)),
    "colour loss": ("metres", "metres of water", (1.0, 2.0, 4.0, 8.0)),
    "blur": ("sigma", "σ in input pixels", (0.75, 1.5, 2.25, 3.0)),
}
PASSES = sum(len(levels) for _, _, levels in EFFECTS.values())


def _degraded(water: dict[str, float], image_size: int, tiles: Mapping[int, int], frame: Frame) -> Frame:
    """The frame in worse water, at the scale at which the network saw it in clear water."""

    @functools.cache  # looking for small animals asks for it twice
    def load() -> Picture:
        tile = tiles.get(frame.index)
        pixels, size_wh = frame.load(None if tile else image_size)
        long_side = round(image_size * max(size_wh) / tile) if tile else image_size
        return Picture(submerge_image(resized(pixels, long_side, enlarge=True), **water), size_wh)

    return replace(frame, load=lambda _long_side: load())


def sweep(
    detector: Detector, clear: Scores, new_pairing: Callable[[], EvaluationPass]
) -> dict[str, list[dict[str, Any]]]:
    """For each effect, the mAP and the false boxes on an empty frame at each of its levels.

    `clear` has the scores of the unaltered frames.
    """
    merge = clear.summary["merged"] and clear.summary["empty_frames"]["frames"] > 0  # mAP has no use for it

    def point(level: float, run: Run) -> dict[str, Any]:
        false = EmptyFrames.of(run, clear.summary["confidence"]).false_boxes_per_frame
        return {"level": level, **mean_ap(precision_table(run.frames)), "false_boxes_per_empty_frame": false}

    result, first = {}, point(0.0, clear.run)
    for effect, (argument, _, levels) in EFFECTS.items():
        result[effect] = [first]
        for level in levels:
            alter = functools.partial(_degraded, {argument: level}, detector.image_size, clear.run.tiles)
            result[effect].append(point(level, run_model(detector, new_pairing(), alter, merge=merge)))
    return result
