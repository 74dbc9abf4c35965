"""Turn what a user names as SOURCE into a source."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path

from uw_perception.core.errors import FrameError, SourceError
from uw_perception.imaging import codecs
from uw_perception.sources.files import IMAGE_SUFFIXES, RAW_SUFFIXES, bag_files, passed_over
from uw_perception.sources.source import Source
from uw_perception.sources.splits import find_splits, split_name
from uw_perception.sources.stills import Stills
from uw_perception.system.outputs import Inputs

SYNTHETIC = "synthetic"
_MOTION_JPEG = (".mjpeg", ".mjpg")
_MOTION_JPEG_BYTES = 2**24  # more than any one frame


def _stills(path: Path, split: str | None, preferred_split: str | None) -> Stills:
    splits = find_splits(path)
    pictures = {file for files in splits.values() for file in files}
    if path.is_dir():
        others = passed_over([path], path, pictures.__contains__)
    else:  # a dataset's file says which pictures belong to it
        folders = {file.parent for file in pictures} - {path.parent}
        others = passed_over(
            folders, path.parent, lambda file: file in pictures or file.suffix.lower() in IMAGE_SUFFIXES
        )
    if not splits:
        raise SourceError(
            f"{path} holds no images and no bag of its own{f', only {others}' if others else ''}. "
            "Give one bag, video, image, folder of images or dataset."
        )
    preferred = preferred_split if preferred_split and preferred_split in splits else "all"
    chosen = split_name(split) or split if split else preferred
    if chosen != "all" and chosen not in splits:
        raise SourceError(
            f"{path} has no images in a split called {split}. Use --split with one of: {', '.join(splits)}."
        )
    files = (
        splits[chosen] if chosen != "all" else list(dict.fromkeys(file for files in splits.values() for file in files))
    )
    source = Stills(path, files)
    if others:
        source.note(f"Only the pictures of {source.name} were read. Passed over: {others}.")
    if chosen != "all":
        source.name += f" ({chosen})"
    return source


def _bag(path: Path, topic: str | None) -> Source:
    from uw_perception.sources.bags.camera import BagCamera

    # The bag itself names any of these files that it leaves out, and a compressed one may have unpacked twins.
    own = {twin for file in bag_files(path) for twin in (file, file.with_name(file.name.removesuffix(".zstd")))}
    others = passed_over([path], path, own.__contains__) if path.is_dir() else ""
    try:
        source = BagCamera(path, topic)
    except SourceError as error:
        if not others:
            raise
        raise SourceError(f"{error}\nThe folder was taken for a bag, so the rest was passed over: {others}.") from error
    if others:
        source.note(f"Only the bag in {path.name} was read. Passed over: {others}.")
    return source


def _is_still(path: Path) -> bool:
    """Whether a file is an image, by its content. FFmpeg would read one tile or preview of it, or ignore its EXIF."""
    kind = codecs.format_of(path) if path.is_file() else None
    if kind == "RAW" or (path.suffix.lower() in RAW_SUFFIXES and kind in (None, "TIFF")):
        raise SourceError(f"{path} {codecs.CAMERA_RAW}")
    if kind == "GIF":  # an animated one has times
        with contextlib.suppress(FrameError):
            return next(codecs.pages(path), None) is None
    if path.suffix.lower() in IMAGE_SUFFIXES:
        return True
    if kind == "JPEG":
        with path.open("rb") as file:
            return path.suffix.lower() not in _MOTION_JPEG and b"\xff\xd9\xff\xd8" not in file.read(_MOTION_JPEG_BYTES)
    return kind is not None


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
        return _bag(path, topic)
    if path.is_dir() or path.suffix.lower() in (".yaml", ".yml"):
        return _stills(path, split, preferred_split)
    if _is_still(path):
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
