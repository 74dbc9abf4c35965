"""Pick the frames most worth labelling: uncertain, sharp, and unlike each other."""

from __future__ import annotations

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from uw_perception.core.detections import Detections
from uw_perception.core.frames import Frame, Picture
from uw_perception.imaging.similarity import signature

UNCERTAIN_CONFIDENCE = 0.1  # weaker boxes than are written out still show uncertainty
LOCAL_CHANGE = 1 / 32  # a signature's typical entry. Frames that differ by less everywhere are near-duplicates
BLURRED = 0.4  # of the median sharpness
_POOL_PER_PICK, _MIN_POOL = 8, 1000


@dataclass(frozen=True)
class Candidate:
    """A frame that may be picked, with what the choice needs to know of it."""

    index: int
    uncertainty: float
    sharpness: float
    signature: NDArray[np.float32]
    found: Detections

    @property
    def worth(self) -> float:
        """How much labelling this frame would teach.

        Above zero without any box, since the model has no doubts about an animal that it has never seen.
        """
        return float((1 + self.uncertainty) * np.sqrt(self.sharpness))


class FrameSelector:
    """Picks frames from a source of any length.

    Keeps the best frame of each stretch. When there are too many, stretches double, so memory stays bounded.
    """

    def __init__(self, count: int) -> None:
        self._count, self._stretch = count, 1
        self._pool: dict[int, Candidate] = {}

    def _offer(self, candidate: Candidate) -> None:
        rival = self._pool.get(candidate.index // self._stretch, candidate)
        self._pool[candidate.index // self._stretch] = max(rival, candidate, key=lambda one: one.worth)

    def add(self, frame: Frame, picture: Picture, found: Detections) -> None:
        """Consider the source's next frame."""
        small = np.asarray(cv2.resize(picture.pixels, (256, 256)), np.uint8)
        sharpness = float(cv2.norm(cv2.Laplacian(small[..., 1], cv2.CV_16S), cv2.NORM_L1)) / 256**2
        uncertainty = float(np.sqrt((1 - np.abs(2 * found.scores - 1)).sum()))
        self._offer(Candidate(frame.index, uncertainty, sharpness, signature(small), found))
        if len(self._pool) > max(_MIN_POOL, _POOL_PER_PICK * self._count):
            kept, self._pool, self._stretch = self._pool.values(), {}, 2 * self._stretch
            for candidate in kept:
                self._offer(candidate)

    def picks(self) -> list[Candidate]:
        """The picked frames, in order of time. Blurred ones and repeats are left out, so there may be too few."""
        floor = BLURRED * np.median([one.sharpness for one in self._pool.values()])
        pool = [one for one in self._pool.values() if one.sharpness >= floor]
        signatures, places = np.stack([one.signature for one in pool]), np.array([one.index for one in pool])
        worth = np.array([one.worth for one in pool]) + 1e-6
        similarity = np.zeros(len(pool))
        distance = np.ones(len(pool))
        fresh = np.ones(len(pool), bool)
        spacing, chosen = max(1, np.ptp(places) / self._count), list[int]()
        while len(chosen) < self._count and (gain := worth * (1 - similarity) * distance * fresh).max() > 0:
            chosen.append(int(gain.argmax()))
            similarity = np.maximum(similarity, np.einsum("ij,j->i", signatures, signatures[chosen[-1]]))
            # Overall similarity will not do for this: to a fixed camera, all frames are alike but for the animals.
            fresh &= np.abs(signatures - signatures[chosen[-1]]).max(1) > LOCAL_CHANGE
            distance = np.minimum(distance, np.abs(places - places[chosen[-1]]) / spacing)
        return sorted((pool[row] for row in chosen), key=lambda one: one.index)
