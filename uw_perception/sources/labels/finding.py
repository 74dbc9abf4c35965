"""Find the label files at a path, and tell their format."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from uw_perception.errors import SourceError
from uw_perception.sources.labels import coco, voc, yolo
from uw_perception.sources.labels.label import LabelSet
from uw_perception.sources.listing import files_under
from uw_perception.sources.splits import dataset_yaml

_SUFFIXES = (".txt", ".xml", ".json")


def _mirror(folder: Path) -> Path:
    """YOLO keeps `images/x` beside `labels/x`."""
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
