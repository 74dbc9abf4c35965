"""`evaluate`: score detectors on labelled footage."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from uw_perception.core import defaults
from uw_perception.core.errors import ConfigError, UwPerceptionError
from uw_perception.core.tile_setting import AUTO
from uw_perception.datasets.classes import ClassMatch
from uw_perception.datasets.discovery import label_inputs, open_ground_truth
from uw_perception.datasets.ground_truth import GroundTruth
from uw_perception.evaluation import degradation
from uw_perception.evaluation.empty_frames import EmptyFrames, NoAnimals
from uw_perception.evaluation.metrics import Scores, score
from uw_perception.evaluation.recorded import RecordedDetections
from uw_perception.evaluation.report import result_names, summarise, write_results
from uw_perception.evaluation.runs import SCORING, EvaluationPass, Run, run_model
from uw_perception.inference.detector import Detector
from uw_perception.networks.model_file import open_model
from uw_perception.sources.any_source import as_source
from uw_perception.sources.source import Source
from uw_perception.system.files import PathLike
from uw_perception.system.outputs import Inputs, Output, ResultSet, no_output

LiveRun = Callable[[Mapping[str, Any], EvaluationPass, bool], Run]  # takes the node's parameters, and `merge`


@dataclass(frozen=True)
class ClassScores:
    """One class's figures, from 0 to 1. Each is None where there is nothing to work it out from."""

    boxes: int
    ap50: float | None
    ap50_95: float | None
    precision: float | None
    recall: float | None


@dataclass(frozen=True)
class DetectorScores:
    """One detector's figures, from 0 to 1. Footage with no animals has no mAP, only `empty_frames`."""

    name: str
    map50: float | None
    map50_95: float | None
    precision: float | None
    recall: float | None
    classes: Mapping[str, ClassScores]
    empty_frames: EmptyFrames


@dataclass(frozen=True)
class EvaluationResult:
    """Each detector's scores, the recorded ones first. `metrics` is all of `metrics.json`."""

    frames: int
    models: tuple[DetectorScores, ...]
    notes: tuple[str, ...]
    metrics: Mapping[str, Any]

    @classmethod
    def of(cls, metrics: Mapping[str, Any]) -> EvaluationResult:
        """The typed form of `metrics.json`'s content."""

        def typed(kind: Any, values: Mapping[str, Any]) -> Any:
            return kind(**{one.name: values[one.name] for one in dataclasses.fields(kind)})

        def detector(values: Mapping[str, Any]) -> Any:
            classes = {name: typed(ClassScores, row) for name, row in values["classes"].items()}
            empty = typed(EmptyFrames, values["empty_frames"])
            return typed(DetectorScores, {**values, "classes": classes, "empty_frames": empty})

        return cls(metrics["frames"], tuple(map(detector, metrics["models"])), tuple(metrics["notes"]), metrics)


def _destination(
    out: PathLike | None, detectors: int, inputs: Inputs, overwrite: bool
) -> AbstractContextManager[Output]:
    if out is None:
        return no_output()
    names = (*result_names(detectors), "checkpoint.safetensors")  # a training run writes an evaluation when it ends
    return ResultSet("evaluate", names).output(Path(out), inputs, overwrite=overwrite)


def _scored_classes(
    truth: GroundTruth, detectors: Sequence[Sequence[str]], renames: Mapping[str, str] | None, only: Sequence[str]
) -> ClassMatch:
    """The labels' classes, and on footage with no animals, those of each detector that has none of them.

    Such a detector would otherwise seem to make no false boxes.
    """
    labelled = ClassMatch(truth.names, renames)
    foreign = [name for names in detectors if len(labelled.unscored(names)) == len(names) for name in names]
    if foreign and truth.names and any(label and len(label.objects) for _, label in truth.frames()):
        foreign = []
    return ClassMatch([*truth.names, *foreign] or only, renames, only)


def _until_stopped(all_scores: Iterator[Scores], output: Output) -> list[Scores]:
    """Gather the detectors' scores until the run is stopped.

    After an interruption, a later detector's part of the frames could not be compared with the first's.
    """
    finished: list[Scores] = []
    try:
        for scores in all_scores:
            if output.partial:
                return finished or [scores]
            finished.append(scores)
    except UwPerceptionError:  # such as a pass that was stopped before its first frame
        if not (output.partial and finished):
            raise
    return finished


def evaluate(
    source: Source | PathLike,
    out: PathLike | None = None,
    *,
    models: Sequence[PathLike] | PathLike = (),
    detections: Sequence[str] = (),
    labels: PathLike | None = None,
    truth_topic: str | None = None,
    match: str = "auto",
    empty: bool = False,
    class_map: Mapping[str, str] | None = None,
    classes: Sequence[str] = (),
    confidence: float = defaults.CONFIDENCE,
    merge: bool = True,
    degrade: bool = False,
    live: LiveRun | None = None,
    overwrite: bool = True,
    on_frame: Callable[[], object] = lambda: None,
    **runtime: Any,
) -> EvaluationResult:
    """Score models, or recorded detections, and write the metrics and the report into the folder `out`, if any.

    Args:
        source: Labelled footage. A path to a dataset gives its valid split.
        models: Shipped models' names, or files. Without these or `detections`, the default model.
        detections: Topics of the bag with recorded detections.
        labels, truth_topic, match: Where the ground truth is, and how it is joined to frames.
        empty: Declares that the source shows no animals, so that it needs no labels and every box is false.
        class_map: New names for classes, of the labels and the detectors alike.
        classes: The classes to score; none means all.
        confidence, merge: The node's settings, for which precision and recall are given. mAP depends on neither.
        degrade: Score in simulated worse water as well.
        live: Runs the models in the real node: `uw_perception.ros.tools.live_scoring.LiveNode`.
        overwrite: Replace an earlier evaluation in `out`.
        on_frame: Called for each frame of each pass.
        runtime: `device`, `backend`, `precision`, `image_size` and `tiles`, as for `Detector.load`.
    """
    if unknown := runtime.keys() - defaults.RUNTIME:
        raise ConfigError(f"evaluate has no option {', '.join(sorted(unknown))}.")
    if degrade and (live or detections):
        raise ConfigError("--degrade runs a model on altered frames, so it cannot go with --live or --detections.")
    if empty and (labels or truth_topic):
        raise ConfigError(
            "--empty says that there is nothing to label, so it cannot go with --labels or --truth-topic."
        )
    named = [models] if isinstance(models, (str, os.PathLike)) else list(models)
    if not (named or detections):
        named = [defaults.DEFAULT_MODEL]
    if live and not named:
        raise ConfigError("--live runs a model, and --detections scores a recording. To compare the two, add --model.")
    files = [open_model(model) for model in named]  # a mistake in the last one should not wait for the first
    source, label_path = as_source(source, preferred_split="valid"), Path(labels) if labels else None
    inputs = label_inputs(source, label_path) | Inputs([file.origin for file in files])
    scored = functools.partial(score, confidence=confidence, timed=source.timed)

    def all_scores(new_pass: Callable[[], EvaluationPass]) -> Iterator[Scores]:
        for recording in recordings:
            yield scored(recording.run(new_pass(), class_match))
        for model, file in zip(map(str, named), files, strict=True):
            if live:
                parameters = {"tiles": AUTO, **runtime, "model": model, "confidence": defaults.SCORING_CONFIDENCE}
                run = live(parameters, new_pass(), merge)
            else:
                detector = Detector.load(model, **runtime, **SCORING)
                run = run_model(detector, new_pass(), merge=merge)
            run.name = model if [other.name for other in files].count(file.name) > 1 else file.name
            scores = scored(run)
            yield scores
            if degrade:
                sweep = degradation.sweep(detector, scores, new_pass)
                scores.summary.update({} if output.partial else {"degradation": sweep})

    with _destination(out, len(detections) + len(files), inputs, overwrite) as output:
        truth = NoAnimals(source) if empty else open_ground_truth(source, label_path, topic=truth_topic, match=match)
        recordings = [RecordedDetections(source, topic) for topic in detections]
        own_names = [one.class_names for one in recordings] + [file.class_names for file in files]
        class_match = _scored_classes(truth, own_names, class_map, classes)
        new_pass = functools.partial(EvaluationPass, truth, class_match, on_frame, output.until_stopped, confidence)
        finished = _until_stopped(all_scores(new_pass), output)
        metrics: dict[str, Any] = summarise(truth, finished) | {"partial": output.partial}
        metrics["notes"] += output.notes(metrics["frames"])
        if out is not None:
            write_results(output.path, source, finished, metrics)
    return EvaluationResult.of(metrics)
