"""`survey`: from a dive to counts, tables and a report."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

from uw_perception.core.errors import ConfigError
from uw_perception.inference.detector import Detector
from uw_perception.pipeline.processor import FrameProcessor
from uw_perception.sources.any_source import as_source
from uw_perception.sources.bags.camera import BagCamera
from uw_perception.sources.bags.navigation import find_navigation
from uw_perception.sources.source import Source
from uw_perception.survey.counting import Census, ClassCount
from uw_perception.survey.report import SurveyWriter
from uw_perception.system.files import PathLike
from uw_perception.system.outputs import Inputs, ResultSet

RESULTS = ResultSet("survey", ("counts.csv", "detections.csv", "viame.csv", "report.html"))


@dataclass(frozen=True)
class SurveyResult:
    """What a survey counted. `counts` has every class of the model, with its `individuals` and `max_n`."""

    frames: int
    counts: Mapping[str, ClassCount]
    notes: tuple[str, ...]
    report: Path


def survey(
    source: Source | PathLike,
    out: PathLike,
    *,
    detector: Detector | None = None,
    merge: bool = True,
    min_frames: int | None = None,
    position_topic: str | None = None,
    overwrite: bool = False,
    on_frame: Callable[[], object] = lambda: None,
) -> SurveyResult:
    """Count the animals in a source, and write the tables and the report into the folder `out`.

    Args:
        detector: By default, the default model.
        merge: Keep one box for each animal.
        min_frames: A track that is seen in fewer frames is not counted. By default five, or fewer where frames are
            so sparse that fewer last half a second.
        position_topic: The `NavSatFix` or `Odometry` topic, in a bag that has several.
        overwrite: Replace an earlier survey in `out`.
        on_frame: Called after each frame.
    """
    source, detector = as_source(source), detector or Detector.load()
    if position_topic and not isinstance(source, BagCamera):
        raise ConfigError(f"--position-topic names a topic, but {source.name} is not a bag.")
    with RESULTS.output(Path(out), source.inputs | Inputs([detector.model.origin]), overwrite=overwrite) as output:
        navigation = find_navigation(source.bag, position_topic) if isinstance(source, BagCamera) else None
        if not source.timed:
            source.note(
                "The images are taken as consecutive frames. "
                "For unrelated photographs use --min-frames 1, and trust only MaxN."
            )
        processor = FrameProcessor(detector, merge=merge)
        census = Census(detector.class_names, min_frames, output.path, processor.tracker.live_ids)
        for frame, picture, found in output.until_stopped(processor.process_source(source)):
            census.add(frame, picture, found)
            on_frame()
        processor.note_tiles(source)
        writer = SurveyWriter(census, source, navigation)
        writer.write_tables(output.path)
        counter = f"{detector.model.name} at confidence {detector.thresholds.confidence}"
        notes = writer.write_report(output.path, counter, [*detector.backend.problems, *output.notes(census.frames)])
    counts = dict(zip(census.names, writer.counts, strict=True))
    return SurveyResult(census.frames, counts, tuple(notes), Path(out, "report.html"))
