"""Which images form a dataset's train, valid and test splits."""

from __future__ import annotations

import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from uw_perception.core.errors import SourceError
from uw_perception.sources.files import IMAGE_SUFFIXES, files_under
from uw_perception.system.text import read_json, read_lines, read_text, read_yaml

_SPLIT_WORD = re.compile(r"(?:instances_|obj_)?(train|val|test)(?:ing|id|idation)?\d*(?:_data)?", re.IGNORECASE)
_CANONICAL = {"train": "train", "val": "valid", "test": "test"}
_NO_PATH = ("", "~", "null", "None")
_DEEPEST_TAIL = 32


class Splits(dict[str, list[Path]]):
    """The images of each split.

    A split that the `data.yaml` names in vain is an error when it is asked for, and no sooner: exports often name a
    test split that they lack.

    Attributes:
        named: The splits that a `data.yaml` names.
        faults: Why a named split cannot be used.
    """

    def __init__(self) -> None:
        super().__init__()
        self.named: set[str] = set()
        self.faults: dict[str, str] = {}

    def __contains__(self, name: object) -> bool:
        return name in self.faults or super().__contains__(name)

    def __getitem__(self, name: str) -> list[Path]:
        if name in self.faults:
            raise SourceError(self.faults[name])
        return super().__getitem__(name)


def split_name(word: str) -> str | None:
    """The split that a word names: `train`, `valid` or `test`.

    `val`, `Validation` and `val2017` give `valid`; a word that names no split gives None.
    """
    match = _SPLIT_WORD.fullmatch(word)
    return _CANONICAL[match[1].lower()] if match else None


def dataset_yaml(path: Path) -> Path | None:
    """`path` if it is a YAML file, or the one in that folder that lists class names."""
    if not path.is_dir():
        return path if path.suffix.lower() in (".yaml", ".yml") else None
    files = sorted(file for file in path.iterdir() if file.suffix.lower() in (".yaml", ".yml") and file.name[0] != ".")
    usual = [file for file in files if file.stem.lower() in ("data", "dataset")]
    found = usual[:1] or [
        file for file in files if re.search(r"^[\"']?names[\"']?[ \t]*:", read_text(file), re.MULTILINE)
    ]
    if len(found) > 1:
        raise SourceError(f"{path} has several dataset files ({', '.join(file.name for file in found)}). Give one.")
    return found[0] if found else None


def _find(written: str, folder: Path, root: str) -> Path | None:
    """A path from a dataset file, which may be another computer's: its longest tail that exists beside the file."""
    path = PurePosixPath(written.replace("\\", "/"))
    parts = [part for part in path.parts if part not in ("/", "..")]
    tails = [
        parts[start:]
        for start in range(max(0, len(parts) - _DEEPEST_TAIL), len(parts))
        if start == 0 or parts[start:] != ["images"] or parts[start - 1] == folder.absolute().name
    ]
    candidates = (
        [folder / root / path] if not (path.is_absolute() or Path(root).is_absolute() or ".." in path.parts) else []
    )
    candidates += [folder.joinpath(*tail) for tail in tails] + [folder / root / path]
    return next((candidate for candidate in candidates if os.path.exists(candidate)), None)


def _listed_images(written: str, folder: Path, root: str) -> list[Path]:
    """The images in the folder or the list file that a dataset file names, or the one image that it names."""
    found = _find(written, folder, root)
    if found is None or found.resolve() == Path(found.resolve().anchor):  # a stray slash must not search every disk
        return []
    if found.is_dir():
        return files_under(found, IMAGE_SUFFIXES, named=False)
    if found.suffix.lower() in IMAGE_SUFFIXES:
        return [found]
    # A missing image stays in the list, to be reported when it is read.
    lines = (line.strip('"') for line in read_lines(found) if not line.startswith("#") and "\0" not in line)
    return [_find(line, found.parent, "") or _find(line, folder, root) or folder / line for line in lines]


def _by_folders(root: Path, images: Iterable[Path]) -> dict[str, list[Path]]:
    """Folders named after a split, or else VOC's `ImageSets/Main` lists or COCO's `instances_val.json` and so on."""
    lists = [file for file in root.glob("ImageSets/Main/*.txt") if split_name(file.stem)]
    listed = {stem: split_name(file.stem) for file in lists for stem in read_lines(file)}
    for file in [*root.glob("*.json"), *root.glob("annotations/*.json")]:
        with contextlib.suppress(KeyError, TypeError):  # reading the labels explains what is wrong with it
            if split_name(file.stem):
                listed |= {Path(image["file_name"]).stem: split_name(file.stem) for image in read_json(file)["images"]}
    splits = defaultdict(list)
    for image in images:
        name = next(filter(None, map(split_name, image.relative_to(root).parts[:-1])), listed.get(image.stem))
        splits[name or "all"].append(image)
    return dict(splits)


def _named_splits(config: Path) -> Splits:
    content, splits = read_yaml(config), Splits()
    root = str(content.get("path", "")).replace("\\", "/")
    for key, entry in content.items():
        if not (name := split_name(key)) or not entry or entry in _NO_PATH:
            continue
        splits.named.add(name)
        for written in dict.fromkeys(map(str, entry if isinstance(entry, list) else [entry])):
            if images := _listed_images(written.strip(), config.parent, root):
                splits.setdefault(name, []).extend(images)
            else:
                splits.faults[name] = (
                    f"{config}: `{key}` names {written:.200}, which is not there or has no images. "
                    f"Correct the path, or remove it if the dataset has no such split."
                )
    return splits


def find_splits(path: Path) -> Splits:
    """The images of each split of a folder or a `data.yaml`. Those in no split are under `all`."""
    config = dataset_yaml(path)
    splits, folder = (_named_splits(config), config.parent) if config else (Splits(), path)
    if not splits:  # no path leads anywhere, as when the dataset was laid out anew
        splits.update(_by_folders(folder, files_under(folder, IMAGE_SUFFIXES)))
        splits.faults = {name: fault for name, fault in splits.faults.items() if not splits.get(name)}
    return splits
