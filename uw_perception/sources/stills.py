"""Image files as a source."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePosixPath

from uw_perception.core.errors import FrameError
from uw_perception.core.frames import NANOSECONDS, Frame, Picture
from uw_perception.imaging import codecs
from uw_perception.imaging.white_level import RecordedWhites, Whiteness, own_white
from uw_perception.sources.files import BAG_SUFFIXES, IMAGE_SUFFIXES
from uw_perception.sources.source import Source
from uw_perception.system.outputs import Inputs

RATE = 10  # stills have no times of their own


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise FrameError(f"{path.name} cannot be read: {error.strerror}.") from error


def load_still(path: Path, _long_side: int | None = None, white: Whiteness = own_white) -> Picture:
    """Decode upright and in full, so that a file gives the same detections as its pixels on a raw topic."""
    return codecs.decode(_read(path), upright=True, white=white)


def _portable_bytes(path: Path) -> bytes | None:
    data = _read(path)
    header = codecs.probe(data)
    return data if header.format in ("JPEG", "PNG") and header.orientation == 1 else None


def _load_page(
    decode: Callable[[Whiteness], Picture] | FrameError, _long_side: int | None, white: Whiteness = own_white
) -> Picture:
    if isinstance(decode, FrameError):
        raise decode
    return decode(white)


def _pages(path: Path) -> Iterator[Callable[[int | None], Picture]]:
    """A loader for each picture of a file that has several. Damage is one more, which raises."""
    try:
        for decode in codecs.pages(path):
            yield functools.partial(_load_page, decode)
    except FrameError as error:
        yield functools.partial(_load_page, error)


class Stills(Source):
    """Image files as a source. `path` is the folder or `data.yaml` that they came from.

    Each picture of a multi-page file is a frame. Those after the first are named as in `stack_page2.tif`, and join the
    `count` as they are met.
    """

    timed = False

    def __init__(self, path: Path, files: Sequence[Path]) -> None:
        self.path, self.root, self.files = path, path if path.is_dir() else path.parent, files
        super().__init__(self.root.absolute().name, len(files))
        self._whites = RecordedWhites()
        folders = [(folder, IMAGE_SUFFIXES) for folder in {self.root, *(file.parent for file in files)}]
        self.inputs = Inputs(files, [*folders, (path, BAG_SUFFIXES)])  # one bag file would make the folder a bag

    def name_of(self, file: Path) -> str:
        return file.relative_to(self.root).as_posix() if file.is_relative_to(self.root) else file.name

    def _pictures(self) -> Iterator[tuple[str, Callable[[int | None], Picture], Callable[[], bytes | None]]]:
        further = 0
        for file in self.files:
            name, page = PurePosixPath(self.name_of(file)), 0
            for page, load in enumerate(_pages(file), 1):
                if page > 1:
                    further += 1
                    self.count = max(self.count or 0, len(self.files) + further)
                yield str(name if page == 1 else name.with_stem(f"{name.stem}_page{page}")), load, lambda: None
            if not page:
                yield str(name), functools.partial(load_still, file), functools.partial(_portable_bytes, file)

    def __iter__(self) -> Iterator[Frame]:
        for index, (name, load, encoded) in enumerate(self._pictures()):
            stamp = index * NANOSECONDS // RATE
            yield Frame(index, stamp, name, self._whites.loader(index, load), stamp, encoded)
