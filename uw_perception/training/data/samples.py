"""Labelled pictures, decoded once into a scratch file, so that a dataset need not fit in memory."""

from __future__ import annotations

import functools
import mmap
import tempfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np
from numpy.typing import NDArray

from uw_perception.core.frames import Frame, Image, Picture
from uw_perception.datasets.classes import ClassMatch
from uw_perception.datasets.ground_truth import GroundTruth, KeyedGroundTruth
from uw_perception.datasets.label import Entry, Label
from uw_perception.imaging.annotation import resized
from uw_perception.sources.source import Source


@dataclass(frozen=True)
class Sample:
    """One labelled picture in a `SampleStore`.

    `label` is in the pixels of the source, whose size it holds; `stored_wh` may be smaller. `unknown` has the
    classes that may be in the picture without a label. `index` is its frame's in the source. If it is only a tile of
    that frame, `tile` is the tiles' side, and `label` and `size_wh` are the tile's own.
    """

    name: str
    time_ns: int
    label: Label
    size_wh: tuple[int, int]
    stored_wh: tuple[int, int]
    offset: int
    unknown: tuple[int, ...] = ()
    index: int = 0
    tile: int | None = None

    @functools.cached_property
    def fractions(self) -> NDArray[np.float32]:
        return self.label.objects.scaled(self.size_wh, (1, 1)).xyxy


class SampleStore:
    """Decoded pictures in a memory-mapped scratch file."""

    def __init__(self, folder: Path, image_size: int) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115 - lives as long as the store
        self._image_size = image_size
        self._pixels: mmap.mmap | None = None

    def add(self, truth: GroundTruth, classes: ClassMatch, on_frame: Callable[[], object]) -> list[Sample]:
        """Store the labelled frames. Damaged ones are named in the source's notes."""
        samples = []

        def is_labelled(label: Label | None) -> bool:
            on_frame()
            return label is not None

        def load(frame: Frame) -> Picture:
            pixels, size_wh = frame.load(self._image_size)
            return Picture(resized(pixels, self._image_size), size_wh)

        for frame, given, (pixels, size_wh) in truth.decoded_frames(load, is_labelled):
            assert given is not None
            fitted = given.fitted(size_wh, truth.source.note)
            crowds = fitted.crowds and classes.apply(fitted.crowds)
            label = Label(fitted.origin, classes.apply(fitted.objects), size_wh, crowds)
            samples.append(Sample(frame.name, frame.time_ns, label, size_wh, *self.write(pixels), index=frame.index))
        self.flush()
        return samples

    def write(self, image: Image) -> tuple[tuple[int, int], int]:
        """Append a picture, no larger than the network's input, and return its `stored_wh` and `offset`."""
        pixels, offset = resized(image, self._image_size), self._file.tell()
        self._file.write(pixels.data)
        return (pixels.shape[1], pixels.shape[0]), offset

    def flush(self) -> None:
        """Make what was written readable."""
        self._file.flush()
        if self._file.tell():
            self._pixels = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)

    def pixels(self, sample: Sample) -> Image:
        assert self._pixels is not None
        return np.ndarray((*sample.stored_wh[::-1], 3), np.uint8, self._pixels, sample.offset)

    def tiles(self, samples: Sequence[Sample], tile_wh: tuple[int, int]) -> Image:
        """(N, height, width, 3), with each picture in the top left corner."""
        tiles = np.zeros((len(samples), *tile_wh[::-1], 3), np.uint8)
        for tile, sample in zip(tiles, samples, strict=True):
            tile[: sample.stored_wh[1], : sample.stored_wh[0]] = self.pixels(sample)
        return tiles


class StoredFrames(Source):
    """Samples as a source, for the evaluator."""

    def __init__(self, name: str, store: SampleStore, samples: Sequence[Sample], timed: bool) -> None:
        super().__init__(name, len(samples))
        self._store, self._samples, self.timed = store, samples, timed

    def _load(self, sample: Sample, _long_side: int | None) -> Picture:
        return Picture(self._store.pixels(sample), sample.size_wh)

    def __iter__(self) -> Iterator[Frame]:
        for index, sample in enumerate(self._samples):
            yield Frame(index, sample.time_ns, sample.name, functools.partial(self._load, sample), sample.time_ns)

    def truth(self) -> GroundTruth:
        """These frames' labels."""
        entries = [
            (i, Entry.holding(PurePosixPath(sample.name), sample.label)) for i, sample in enumerate(self._samples)
        ]
        return KeyedGroundTruth(
            self, self._samples[0].label.objects.names, entries, lambda frame: frame.index, "frame number"
        )


def fingerprint(samples: Sequence[Sample]) -> int:
    """A checksum that changes when an image is added, removed, renamed or labelled anew."""
    checksum = 0
    for sample in samples:
        objects = sample.label.objects
        checksum = zlib.crc32(ascii((sample.name, objects.labels)).encode() + objects.xyxy.tobytes(), checksum)
    return checksum
