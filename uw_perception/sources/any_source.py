"""Turn what a user names as SOURCE into a source."""

from __future__ import annotations

import os
from pathlib import Path

from uw_perception.core.errors import SourceError
from uw_perception.sources.files import IMAGE_SUFFIXES, bag_files
from uw_perception.sources.source import Source
from uw_perception.sources.splits import find_splits, split_name
from uw_perception.sources.stills import Stills
from uw_perception.system.outputs import Inputs

SYNTHETIC = "synthetic"


def _stills(path: Path, split: str | None, preferred_split: str | None) -> Stills:
    splits = find_splits(path)
    if not splits:
        raise SourceError(f"{path} holds no images and no bag. Give a bag, a video, an image, a folder or a dataset.")
    chosen = split_name(split) or split if split else preferred_split if preferred_split in splits else "all"
    if chosen != "all" and chosen not in splits:
        raise SourceError(
            f"{path} has no images in a split called {split}. Use --split with one of: {', '.join(splits)}."
        )
    files = (
        splits[chosen] if chosen != "all" else list(dict.fromkeys(file for files in splits.values() for file in files))
    )
    source = Stills(path, files)
    if chosen != "all":
        source.name += f" ({chosen})"
    return source


def open_source(
    source: str | os.PathLike[str],
    *,
    topic: str | None = None,
    split: str | None = None,
    preferred_split: str | None = None,
) -> Source:
    """Open a bag, video, image, folder or dataset, or the synthetic dive by the name `synthetic`.

    Without `split`, a dataset gives its `preferred_split` if it has one, and otherwise all of its images.
    """
    path = Path(os.path.expanduser(source))
    if not path.exists():
        if str(source) != SYNTHETIC:
            raise SourceError(
                f"{path} does not exist. Give a bag, a video, an image, a folder, a dataset or `{SYNTHETIC}`."
            )
        from uw_perception.sources.synthetic import SyntheticDive

        return SyntheticDive()
    if path.name == "metadata.yaml":
        path = path.parent
    if bag_files(path):
        from uw_perception.sources.bags.camera import BagCamera

        return BagCamera(path, topic)
    if path.is_dir() or path.suffix.lower() in (".yaml", ".yml"):
        return _stills(path, split, preferred_split)
    if path.suffix.lower() in IMAGE_SUFFIXES:
        image = Stills(path.parent, [path])
        image.name, image.inputs = path.name, Inputs([path])
        return image
    if path.name.lower().endswith((".zip", ".tar", ".tar.gz", ".tgz")):
        raise SourceError(f"{path} is an archive. Unpack it first.")
    from uw_perception.sources.video import Video

    return Video(path)


def as_source(source: Source | str | os.PathLike[str], preferred_split: str | None = None) -> Source:
    """A source that is open already, or the one at a path."""
    return source if isinstance(source, Source) else open_source(source, preferred_split=preferred_split)
