"""Find the ground truth for a source: a topic in its bag, or label files in any of the formats."""

from __future__ import annotations

import re
from pathlib import Path, PurePosixPath

from uw_perception.core.detections import distinct_names
from uw_perception.core.errors import SourceError
from uw_perception.datasets.formats.bag_topic import recorded_classes, recorded_frames
from uw_perception.datasets.ground_truth import GroundTruth, KeyedGroundTruth
from uw_perception.datasets.label import Entry, Label
from uw_perception.datasets.label_files import FORMATS, IF_EMPTY, find_labels
from uw_perception.datasets.matching import join
from uw_perception.messages.layouts import DETECTIONS
from uw_perception.messages.topics import camera_namespace
from uw_perception.sources.bags.camera import BagCamera
from uw_perception.sources.source import Source
from uw_perception.sources.stills import Stills
from uw_perception.sources.synthetic import SyntheticDive
from uw_perception.system.outputs import Inputs

_SUFFIXES = (".txt", ".xml", ".json")
_TRUTH_WORD = re.compile(r"truth|label|annotation|(^|[/_])gt($|[/_])")


def _from_topic(camera: BagCamera, wanted: str | None) -> GroundTruth:
    bag = camera.bag
    candidates = bag.topics_of(DETECTIONS)
    if wanted is None:  # a detector's output must never be taken for the truth
        candidates = [name for name in candidates if _TRUTH_WORD.search(name.lower())]
        candidates = [name for name in candidates if camera_namespace(name) == camera.namespace] or candidates
        if not candidates:
            raise SourceError(
                f"{camera.name} has no ground truth. Give --labels or --truth-topic. {IF_EMPTY} "
                f"Its topics are:{bag.listing()}"
            )
    topic = bag.choose(wanted, candidates, "Detection2DArray", "--truth-topic")
    names = list(recorded_classes(camera, topic).values())
    frames = recorded_frames(camera, topic)
    names += [name for boxes in frames.values() for name in boxes.names]
    entries = [(i, Entry.holding(PurePosixPath(f"{topic} #{i}"), Label(topic, boxes))) for i, boxes in frames.items()]
    if not entries:
        raise SourceError(f"No message on {topic} has the stamp of a frame. Each must copy its image's header.")
    return KeyedGroundTruth(camera, distinct_names(names), entries, lambda frame: frame.index, "frame number")


def _from_synthetic(dive: SyntheticDive) -> GroundTruth:
    labels = (Label(dive.name, dive.truth(frame.index)) for frame in dive)
    entries = [(index, Entry.holding(PurePosixPath(str(index)), label)) for index, label in enumerate(labels)]
    return KeyedGroundTruth(dive, dive.truth(0).names, entries, lambda frame: frame.index, "frame number")


def open_ground_truth(
    source: Source, labels: Path | None = None, *, topic: str | None = None, match: str = "auto"
) -> GroundTruth:
    """The label files at `labels`, or else those that come with the source."""
    if labels is None and isinstance(source, BagCamera):
        return _from_topic(source, topic)
    if labels is None and isinstance(source, SyntheticDive):
        return _from_synthetic(source)
    images = {file: source.name_of(file) for file in source.files} if isinstance(source, Stills) else {}
    if labels:
        found = find_labels(labels, images)
    elif isinstance(source, Stills):
        found = find_labels(source.path, images, own=True)
    else:
        raise SourceError(f"There are no {FORMATS} labels in {source.name}. Name them with --labels. {IF_EMPTY}")
    for note in found.notes:
        source.note(note)
    return join(source, found, match, list(images.values()))


def label_inputs(source: Source, labels: Path | None) -> Inputs:
    """The source's inputs, and where `open_ground_truth` looks for their labels."""
    places = [labels] if labels else [folder for folder, _ in source.inputs.folders if isinstance(source, Stills)]
    return source.inputs | Inputs(places, [(place, _SUFFIXES) for place in places])
