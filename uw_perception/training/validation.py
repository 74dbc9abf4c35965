"""Score a run's model files with the evaluator, and finish the best one."""

from __future__ import annotations

import itertools
import logging
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor

from uw_perception.core.defaults import CONFIDENCE
from uw_perception.core.errors import BackendError
from uw_perception.datasets.classes import ClassMatch
from uw_perception.evaluation.coco_scorer import precision_table
from uw_perception.evaluation.metrics import mean_ap, score
from uw_perception.evaluation.report import summarise, write_results
from uw_perception.evaluation.runs import SCORING, EvaluationPass, Run, run_model
from uw_perception.inference.detector import Detector
from uw_perception.inference.letterbox import Letterbox
from uw_perception.networks.int8 import measure_ranges
from uw_perception.networks.model_file import ModelFile, open_model
from uw_perception.networks.network import as_input, load_network, save_network
from uw_perception.training.data.dataset import Dataset

log = logging.getLogger(__name__)

SCRATCH_PREFIX = "partial-"
INT8_MAX_LOSS = 0.003
INT8_MIN_BOXES = 1000  # with fewer, a loss of that size cannot be seen
_CALIBRATION_IMAGES = 128


def _run(path: Path, dataset: Dataset, *, merge: bool = False, **options: Any) -> Run:
    detector = Detector.load(path, **SCORING, **options)
    pairing = EvaluationPass(dataset.validation().truth(), ClassMatch(dataset.class_names))
    # Only the labelled frames were stored, so the time from one to the next is not how long it lasts.
    return replace(run_model(detector, pairing, merge=merge), seconds=None)


def validate(path: Path, dataset: Dataset, device: str) -> dict[str, Any]:
    """A model file's mAP50 and mAP50-95 on the validation images."""
    return mean_ap(precision_table(_run(path, dataset, device=device, backend="torch").frames))


def _calibration_inputs(model: ModelFile, dataset: Dataset) -> Iterator[Tensor]:
    for sample in itertools.islice(dataset.train, 0, None, max(1, len(dataset.train) // _CALIBRATION_IMAGES)):
        yield as_input(Letterbox.for_model(model, sample.size_wh).canvas(dataset.store.pixels(sample)))


def add_int8_ranges(path: Path, dataset: Dataset, exact: dict[str, Any]) -> bool:
    """Let CPUs run the model in int8, if that is shown to cost under 0.3 points against the `exact` scores."""
    model = open_model(path)
    ranges = measure_ranges(load_network(model).fuse(), _calibration_inputs(model, dataset))
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=SCRATCH_PREFIX) as folder:
        trial = Path(folder, path.name)
        save_network(
            load_network(model), trial, image_size=model.image_size, provenance=model.provenance, int8_ranges=ranges
        )
        try:
            rounded = mean_ap(precision_table(_run(trial, dataset, device="cpu", precision="int8").frames))
        except BackendError as error:
            log.info("The model will not use int8. %s", error)
            return False
        loss = max(exact[key] - value for key, value in rounded.items())
        if loss <= INT8_MAX_LOSS:
            trial.replace(path)
    log.info(
        "int8 costs %.2f points, so CPUs will %s it.", 100 * max(0, loss), "use" if loss <= INT8_MAX_LOSS else "not use"
    )
    return bool(loss <= INT8_MAX_LOSS)


def finish(path: Path, dataset: Dataset, device: str) -> dict[str, Any]:
    """Write the evaluator's report beside the model, and return its metrics."""
    truth = dataset.validation().truth()
    scores = [
        score(
            _run(path, dataset, merge=True, device=device, backend="torch"), confidence=CONFIDENCE, timed=dataset.timed
        )
    ]
    metrics = summarise(truth, scores)
    if sum(len(sample.label.objects) for sample in dataset.valid) >= INT8_MIN_BOXES:
        add_int8_ranges(path, dataset, metrics)
        scores[0].summary["sha256"] = metrics["sha256"] = open_model(path).sha256
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=SCRATCH_PREFIX) as scratch:
        write_results(Path(scratch), truth.source, scores, metrics)
        for file in Path(scratch).iterdir():
            file.replace(path.with_name(file.name))
    return metrics
