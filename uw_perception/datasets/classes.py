"""Match a detector's classes to the labels', by name."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from uw_perception.core.detections import Detections, class_key
from uw_perception.core.errors import ConfigError


def plain_name(name: str) -> str:
    """A name as it would be typed, although macOS stores accents apart and web pages have no-break spaces."""
    return " ".join(unicodedata.normalize("NFC", name).split())


def _key_of(name: str) -> str:
    return class_key(plain_name(name))


class ClassMatch:
    """The classes that are scored: the labels', or those of them in `only`.

    `renames` applies to labels and detections alike, so `a=b` works whichever side says `a`.
    """

    def __init__(
        self, label_names: Sequence[str], renames: Mapping[str, str] | None = None, only: Sequence[str] = ()
    ) -> None:
        self._renames = {_key_of(old): new for old, new in (renames or {}).items()}
        names = {self._key(name): self._renames.get(_key_of(name), name) for name in label_names}
        if unknown := [name for name in only if self._key(name) not in names]:
            raise ConfigError(f"--classes names {', '.join(unknown)}, but the labels have {', '.join(names.values())}.")
        wanted = {self._key(name) for name in only} or names
        self.names = tuple(name for key, name in names.items() if key in wanted)
        self._index = {_key_of(name): index for index, name in enumerate(self.names)}

    def _key(self, name: str) -> str:
        return _key_of(self._renames.get(_key_of(name), name))

    def apply(self, boxes: Detections) -> Detections:
        """The boxes of the scored classes, numbered as in `names`."""
        class_ids = np.array([self._index.get(self._key(name), -1) for name in boxes.names], np.intp)[boxes.class_ids]
        return Detections(boxes.xyxy, boxes.scores, class_ids, self.names, data=boxes.data)[class_ids >= 0]

    def unscored(self, detector_names: Iterable[str]) -> list[str]:
        return [name for name in detector_names if self._key(name) not in self._index]

    def undetectable(self, detector_names: Iterable[str]) -> list[str]:
        known = {self._key(name) for name in detector_names}
        return [name for name in self.names if _key_of(name) not in known]

    def mismatch(self, missing: Sequence[str], detector: str, detector_names: Sequence[str]) -> ConfigError:
        """The error for labelled classes that a detector lacks."""
        return ConfigError(
            f"The labels have {', '.join(missing)}, which {detector} lacks, so it would score zero there.\n"
            f"  labels: {', '.join(self.names)}\n  {detector}: {', '.join(detector_names)}\n"
            f"Join two names for one animal with --class-map OLD=NEW, or score only some classes with --classes."
        )
