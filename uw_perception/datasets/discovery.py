"""Find the ground truth for a source: a topic in its bag, or label files in any of the formats."""

from __future__ import annotations

import re
import zipfile
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from uw_perception.core.detections import distinct_names
from uw_perception.core.errors import SourceError
from uw_perception.datasets.formats import coco, voc, yolo
from uw_perception.datasets.formats.bag_topic import recorded_boxes, recorded_classes
from uw_perception.datasets.ground_truth import GroundTruth, KeyedGroundTruth, join
from uw_perception.datasets.label import Entry, Label, LabelSet
from uw_perception.messages.layouts import DETECTIONS
from uw_perception.messages.topics import camera_namespace
from uw_perception.sources.bags.camera import BagCamera
from uw_perception.sources.files import files_under
from uw_perception.sources.source import Source
from uw_perception.sources.splits import dataset_yaml
from uw_perception.sources.stills import Stills
from uw_perception.sources.synthetic import SyntheticDive
from uw_perception.system.outputs import Inputs

_SUFFIXES = (".txt", ".xml", ".json")
_TRUTH_WORD = re.compile(r"truth|label|annotation|(^|[/_])gt($|[/_])")


def _mirror(folder: Path) -> Path:
    """The folder of YOLO labels for a folder of images: `labels/x` for `images/x`."""
    parts = list(folder.absolute().parts)
    if "images" in parts:
        parts[len(parts) - 1 - parts[::-1].index("images")] = "labels"
    return Path(*parts)


def find_labels(path: Path, images: Iterable[Path] = ()) -> LabelSet | None:
    """The labels in a file, in a folder, or beside a `data.yaml`; failing those, YOLO's beside the given images."""
    if not path.exists():
        raise SourceError(f"{path} does not exist. Give a folder of YOLO or VOC labels, a data.yaml or a COCO file.")
    config = dataset_yaml(path)
    root = path if path.is_dir() else path.parent
    single = path.is_file() and config is None
    files = {
        file: PurePosixPath(file.relative_to(root).as_posix())
        for file in ([path] if single else files_under(root, _SUFFIXES))
    }
    texts = {file: place for file, place in files.items() if yolo.is_label_file(file)}
    models: list[Path] = []
    if not (config and texts):
        xml = {file: place for file, place in files.items() if file.suffix.lower() == ".xml"}
        truth, models = ([path], []) if single and path.suffix.lower() == ".json" else coco.sort_files(files)
        json = {file: files[file] for file in truth}
        if xml and json:
            raise SourceError(f"{path} holds both VOC and COCO labels. Choose with --labels.")
        if xml or json:
            return voc.read_voc(xml) if xml else coco.read_coco(json)
    for folder in {_mirror(parent) for parent in {image.parent for image in images}}:
        if not folder.is_relative_to(root.absolute()) and folder.is_dir():
            texts |= {file: PurePosixPath(file.name) for file in folder.glob("*.txt") if yolo.is_label_file(file)}
    if models and not texts:
        raise SourceError(
            f"The boxes in {models[0]} are model-labelled, and so no ground truth. Give the corrected labels with "
            "--labels; if you corrected that file in place, name the file itself."
        )
    return yolo.read_yolo(texts, root, config) if texts else None


def _from_topic(camera: BagCamera, wanted: str | None) -> GroundTruth:
    bag = camera.bag
    candidates = bag.topics_of(DETECTIONS)
    if wanted is None:  # a detector's output must never be taken for the truth
        candidates = [name for name in candidates if _TRUTH_WORD.search(name.lower())]
        candidates = [name for name in candidates if camera_namespace(name) == camera.namespace] or candidates
        if not candidates:
            raise SourceError(
                f"{camera.name} has no ground truth. Give --labels, or --truth-topic. Its topics are:{bag.listing()}"
            )
    topic = bag.choose(wanted, candidates, "Detection2DArray", "--truth-topic")
    names = list(recorded_classes(camera, topic).values())
    entries = []
    for number, (stamp, boxes) in enumerate(recorded_boxes(camera, topic)):
        entries.append((stamp, Entry.holding(PurePosixPath(f"{topic} #{number}"), Label(topic, boxes))))
        names += boxes.names
    return KeyedGroundTruth(camera, distinct_names(names), entries, lambda frame: frame.stamp_ns, "stamp")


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
    stills = source if isinstance(source, Stills) else None
    found = find_labels(labels) if labels else find_labels(stills.path, stills.files) if stills else None
    if found is None and labels:
        remedy = (
            "Unpack it first." if zipfile.is_zipfile(labels) else "Give a folder of them, a data.yaml or a COCO file."
        )
        raise SourceError(f"There are no YOLO, Pascal VOC or COCO labels in {labels}. {remedy}")
    if found is None:
        raise SourceError(f"There are no YOLO, Pascal VOC or COCO labels in {source.name}. Name them with --labels.")
    for note in found.notes:
        source.note(note)
    return join(source, found, match, map(stills.name_of, stills.files) if stills else ())


def label_inputs(source: Source, labels: Path | None) -> Inputs:
    """The source's inputs, and where `open_ground_truth` looks for their labels."""
    places = [labels] if labels else [folder for folder, _ in source.inputs.folders if isinstance(source, Stills)]
    return source.inputs | Inputs(places, [(place, _SUFFIXES) for place in places])
