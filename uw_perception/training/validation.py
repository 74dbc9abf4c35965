"""Score a run's model files with the evaluator, set by set, and report on the best one."""

from __future__ import annotations

import itertools
import logging
import statistics
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from torch import Tensor

from uw_perception.core.defaults import CONFIDENCE
from uw_perception.core.errors import BackendError
from uw_perception.core.tile_setting import OFF
from uw_perception.datasets.classes import ClassMatch
from uw_perception.evaluation.coco_scorer import precision_table
from uw_perception.evaluation.metrics import mean_ap, score
from uw_perception.evaluation.report import result_names, summarise, write_results
from uw_perception.evaluation.runs import SCORING, EvaluationPass, Run, run_model
from uw_perception.inference.detector import Detector
from uw_perception.inference.letterbox import Letterbox
from uw_perception.networks.int8 import measure_ranges
from uw_perception.networks.model_file import ModelFile, open_model
from uw_perception.networks.network import as_input, load_network, save_network
from uw_perception.training.data.cutting import commonest_tile
from uw_perception.training.data.dataset import COUNTED_AS_IMAGES, Dataset, Subset, box_counts
from uw_perception.training.data.summary import doubt, near_repeats

log = logging.getLogger(__name__)

SCRATCH_PREFIX = "partial-"
INT8_MAX_LOSS = 0.003
INT8_MIN_BOXES = 1000  # with fewer, a loss of that size cannot be seen
_CALIBRATION_IMAGES = 128
_KEYS = ("map50", "map50_95")


def _runs(path: Path, dataset: Dataset, subsets: Sequence[Subset], *, merge: bool = False, **options: Any) -> list[Run]:
    """A model on each set's validation images, for the classes that are labelled there."""
    detector = Detector.load(path, **SCORING, **options, tiles=OFF)  # the stored pictures are cut already
    passes = (EvaluationPass(dataset.validation(one).truth(), ClassMatch(one.known)) for one in subsets)
    # Only the labelled frames were stored, so the time from one to the next is not how long it lasts.
    return [replace(run_model(detector, pairing, merge=merge), seconds=None) for pairing in passes]


def _mean_scores(path: Path, dataset: Dataset, **options: Any) -> dict[str, Any]:
    subsets = [one for one in dataset.sets if box_counts(one.valid)]
    each = [mean_ap(precision_table(run.frames)) for run in _runs(path, dataset, subsets, **options)]
    scores = {key: statistics.fmean(one[key] for one in each) for key in _KEYS}
    apart = {f"map50 {subset.name}": one["map50"] for subset, one in zip(subsets, each, strict=True)}
    return scores | (apart if len(apart) > 1 else {})


def validate(path: Path, dataset: Dataset, device: str) -> dict[str, Any]:
    """A model file's mAP50 and mAP50-95, as the mean over the sets, and each set's mAP50 if there are several."""
    return _mean_scores(path, dataset, device=device, backend="torch")


def _calibration_inputs(model: ModelFile, dataset: Dataset) -> Iterator[Tensor]:
    for sample in itertools.islice(dataset.train, 0, None, max(1, len(dataset.train) // _CALIBRATION_IMAGES)):
        yield as_input(Letterbox.for_model(model, sample.size_wh).canvas(dataset.store.pixels(sample)))


def add_int8_ranges(path: Path, dataset: Dataset, exact: Mapping[str, Any]) -> bool:
    """Let CPUs run the model in int8, if that is shown to cost under 0.3 points against the `exact` scores."""
    model = open_model(path)
    ranges = measure_ranges(load_network(model).fuse(), _calibration_inputs(model, dataset))
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=SCRATCH_PREFIX) as folder:
        trial = Path(folder, path.name)
        save_network(
            load_network(model), trial, image_size=model.image_size, provenance=model.provenance, int8_ranges=ranges
        )
        try:
            rounded = _mean_scores(trial, dataset, device="cpu", precision="int8")
        except BackendError as error:
            log.info("The model will not use int8. %s", error)
            return False
        loss = max(exact[key] - rounded[key] for key in _KEYS)
        if loss <= INT8_MAX_LOSS:
            trial.replace(path)
    log.info(
        "int8 costs %.2f points, so CPUs will %s it.", 100 * max(0, loss), "use" if loss <= INT8_MAX_LOSS else "not use"
    )
    return bool(loss <= INT8_MAX_LOSS)


def report_names(number: int) -> list[str]:
    """The files of the report on a run's set, counted from 1: `report.html`, then `report-2.html` and so on."""
    return [name if number == 1 else name.replace(".", f"-{number}.") for name in result_names(1)]


def report(path: Path, dataset: Dataset, device: str) -> dict[str, dict[str, Any]]:
    """Write the evaluator's report on each set beside the model, and return their metrics by the set's name.

    The key `doubt` says why a set's figures are no measure of the model, or is None.
    """
    rows = enumerate(zip(dataset.sets, near_repeats(dataset), strict=True), 1)
    scored = [(number, subset, repeats) for number, (subset, repeats) in rows if subset.valid and subset.known]
    runs = _runs(path, dataset, [subset for _, subset, _ in scored], merge=True, device=device, backend="torch")
    results = {}
    for (number, subset, repeats), run in zip(scored, runs, strict=True):
        run.details["tiles"] = dict(subset.tiles)
        if tile := commonest_tile(subset.valid):
            run.notes.append(f"Large pictures were cut into tiles, most of {tile} pixels. {COUNTED_AS_IMAGES}")
        truth, scores = dataset.validation(subset).truth(), [score(run, confidence=CONFIDENCE, timed=subset.timed)]
        results[subset.name] = metrics = summarise(truth, scores) | {"doubt": doubt(subset, repeats)}
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=SCRATCH_PREFIX) as scratch:
            write_results(Path(scratch), truth.source, scores, metrics)
            for written, name in zip(result_names(1), report_names(number), strict=True):
                Path(scratch, written).replace(path.with_name(name))
    return results
