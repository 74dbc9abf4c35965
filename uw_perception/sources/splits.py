"""Which images form a dataset's train, valid and test splits."""

from __future__ import annotations

import contextlib
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import Any

from uw_perception.core.errors import SourceError
from uw_perception.sources.files import IMAGE_SUFFIXES, files_under
from uw_perception.system.text import read_json, read_lines, read_text, read_yaml

_SPLIT_WORD = re.compile(r"(?:instances_|obj_)?(train|val|test)(?:ing|id|idation)?\d*(?:_data)?", re.IGNORECASE)
_CANONICAL = {"train": "train", "val": "valid", "test": "test"}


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
    found = usual[:1] or [file for file in files if re.search(r"^names\s*:", read_text(file), re.MULTILINE)]
    if len(found) > 1:
        raise SourceError(f"{path} has several dataset files ({', '.join(file.name for file in found)}). Give one.")
    return found[0] if found else None


def _find(written: str, folder: Path, root: str) -> Path | None:
    """A path from a dataset file, which may be another computer's: its longest tail that exists beside the file."""
    path = PurePosixPath(written.replace("\\", "/"))
    parts = [part for part in path.parts if part not in ("/", "..")]
    tails = [
        parts[start:]
        for start in range(len(parts))
        if start == 0 or parts[start:] != ["images"] or parts[start - 1] == folder.absolute().name
    ]
    candidates = (
        [folder / root / path] if not (path.is_absolute() or Path(root).is_absolute() or ".." in path.parts) else []
    )
    candidates += [folder.joinpath(*tail) for tail in tails] + [folder / root / path]
    return next((candidate for candidate in candidates if candidate.exists()), None)


def _listed_images(entry: Any, folder: Path, root: str) -> list[Path]:
    images: list[Path] = []
    for written in entry if isinstance(entry, list) else [entry]:
        found = _find(written, folder, root) if isinstance(written, str) and written else None
        if found is None:
            continue
        if found.is_dir():
            images += files_under(found, IMAGE_SUFFIXES, named=False)
        else:  # a missing image stays in the list, to be reported when it is read
            images += [
                _find(line, found.parent, "") or _find(line, folder, root) or folder / line
                for line in read_lines(found)
            ]
    return images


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


def find_splits(path: Path) -> dict[str, list[Path]]:
    """The images of each split of a folder or a `data.yaml`. Those in no split are under `all`."""
    config = dataset_yaml(path)
    if config is None:
        return _by_folders(path, files_under(path, IMAGE_SUFFIXES))
    content = read_yaml(config)
    root = str(content.get("path", "")).replace("\\", "/")
    splits = {
        name: _listed_images(entry, config.parent, root) for key, entry in content.items() if (name := split_name(key))
    }
    found = {name: images for name, images in splits.items() if images}
    return found or _by_folders(config.parent, files_under(config.parent, IMAGE_SUFFIXES))
