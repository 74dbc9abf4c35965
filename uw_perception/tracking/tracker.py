"""Give each box the id of its individual.

This is ByteTrack's two rounds of association (Zhang et al. 2022), with three departures for a vehicle's camera:
motion goes by time stamps rather than frames, a shift that all boxes share is taken as the camera's, and every box
gets an id at once. Where the boxes fit the camera's usual period better than the time does, the time is taken to be
wrong, as between two joined files or when frames come in bursts.

It is written here because the libraries need numpy 2 or torch.
"""

from __future__ import annotations

import collections
from dataclasses import replace
from typing import Any, NamedTuple

import lap
import numpy as np
from numpy.typing import NDArray

from uw_perception.core.detections import Detections, box_iou
from uw_perception.core.frames import NANOSECONDS
from uw_perception.core.overlaps import pairs_above, strips
from uw_perception.core.timeline import NOMINAL_PERIOD_NS

CONFIDENT = 0.5
MIN_OVERLAP, SURE_OVERLAP = 0.2, 0.6
MARGIN = 0.25  # boxes are compared enlarged by this share of their size, so that a small, quick one still overlaps
CLASS_CHANGE_COST, YOUTH_COST = 0.15, 0.4
MEMORY_SECONDS, MEMORY_FRAMES = 1.0, 2
LONG_SECONDS = 5.0  # frames this far apart may show other animals, so only a sure overlap continues a track
_UNEVEN, _LONGEST_PERIODS, _KEPT_PERIODS = 0.3, 15, 60
_VOTERS, _PROPOSERS = 24, 6

_TRACK = np.dtype(
    [("id", np.intp), ("class_id", np.intp), ("centre", "f4", 2), ("size", "f4", 2), ("velocity", "f4", 2),
     ("hits", "i4"), ("missed", "i4"), ("unseen", "f4")]
)  # fmt: skip
Tracks = NDArray[Any]
Rows = NDArray[np.intp]


def _as_tracks(detections: Detections) -> Tracks:
    boxes = np.zeros(len(detections), _TRACK)
    boxes["centre"] = (detections.xyxy[:, :2] + detections.xyxy[:, 2:]) / 2
    boxes["size"] = detections.xyxy[:, 2:] - detections.xyxy[:, :2]
    boxes["class_id"] = detections.class_ids
    return boxes


def _enlarged(tracks: Tracks) -> NDArray[np.float32]:
    reach = tracks["size"] * (0.5 + MARGIN)
    return np.hstack([tracks["centre"] - reach, tracks["centre"] + reach])


def _repeats_older(tracks: Tracks) -> NDArray[np.bool_]:
    """Which tracks lie on an older one.

    A second box on one animal starts a second track, which must not take the animal over.
    """
    boxes, repeats = _enlarged(tracks), np.zeros(len(tracks), bool)
    one, other, _ = pairs_above(boxes, boxes, SURE_OVERLAP)
    repeats[one[tracks["id"][one] > tracks["id"][other]]] = True
    return repeats


def _associate(tracks: Tracks, boxes: Tracks, confident: NDArray[np.bool_], overlap: float) -> tuple[Rows, float]:
    """Each box's track, or -1, and the sum of how well the pairs fit.

    Confident boxes choose first. A crowd chooses strip by strip, so that the work grows only with its size.
    """
    places, reach, youth = _enlarged(boxes), _enlarged(tracks), YOUTH_COST * _repeats_older(tracks)
    chosen, free, fit = np.full(len(boxes), -1), np.ones(len(tracks), bool), 0.0
    for group in (np.flatnonzero(confident), np.flatnonzero(~confident)):
        for rows, near in strips(places[group], reach):
            rows, near = group[rows], near[free[near]]
            if len(rows) and len(near):
                changes = boxes["class_id"][rows, None] != tracks["class_id"][near]
                cost = 1 - box_iou(places[rows], reach[near]) + CLASS_CHANGE_COST * changes + youth[near]
                picks = lap.lapjv(cost, extend_cost=True, cost_limit=1 - overlap)[1]
                paired = np.flatnonzero(picks >= 0)
                chosen[rows[paired]], free[near[picks[paired]]] = near[picks[paired]], False
                fit += float((1 - cost[paired, picks[paired]]).sum())
    return chosen, fit


def _camera_shift(tracks: Tracks, boxes: Tracks) -> tuple[NDArray[np.float32], int]:
    """The shift that brings most tracks onto a like box, and how many it brings."""
    tracks, boxes = tracks[:_VOTERS], boxes[:_VOTERS]
    ratio = tracks["size"][:, None] / np.maximum(boxes["size"], 1e-3)
    voter, box = ((tracks["class_id"][:, None] == boxes["class_id"]) & ((ratio > 0.7) & (ratio < 1.4)).all(2)).nonzero()
    if not len(voter):
        return np.zeros(2, np.float32), 0
    shifts = boxes["centre"][box] - tracks["centre"][voter]
    proposals = shifts[voter < voter[0] + _PROPOSERS]
    tolerance = 0.3 * tracks["size"][voter].min(1)
    agree = (np.abs(proposals[:, :1] - shifts[:, 0]) < tolerance) & (
        np.abs(proposals[:, 1:] - shifts[:, 1]) < tolerance
    )
    votes = agree.sum(1)
    return proposals[votes.argmax()], int(votes.max())


def _advanced(tracks: Tracks, seconds: float) -> Tracks:
    """The tracks that are remembered for this much longer, where they should then be."""
    tracks = tracks.copy()
    tracks["centre"] += tracks["velocity"] * seconds
    tracks["unseen"] += seconds
    tracks["missed"] += 1
    return tracks[(tracks["unseen"] <= MEMORY_SECONDS) | (tracks["missed"] <= MEMORY_FRAMES)]


class _Match(NamedTuple):
    tracks: Tracks
    chosen: Rows
    fit: float
    shift: NDArray[np.float32] | float = 0.0

    @property
    def is_good(self) -> bool:
        return self.fit >= SURE_OVERLAP * min(int((self.tracks["missed"] == 1).sum()), len(self.chosen))


def _match(tracks: Tracks, boxes: Tracks, confident: NDArray[np.bool_], seconds: float, period: float) -> _Match:
    """Pair the boxes with the tracks as these should be after `seconds`.

    The usual `period` is tried too if it is very different, and a shift of the camera if the fit is poor.
    """
    overlap = MIN_OVERLAP if seconds < LONG_SECONDS else SURE_OVERLAP
    timed = _advanced(tracks, seconds)
    match = _Match(timed, *_associate(timed, boxes, confident, overlap))
    if abs(seconds - period) > _UNEVEN * period:
        usual = _advanced(tracks, period)
        even = _Match(usual, *_associate(usual, boxes, confident, MIN_OVERLAP))
        if seconds < period or (even.is_good and even.fit > 0):
            match = even if even.fit > match.fit - 0.01 else match
    if match.is_good:
        return match
    shift, votes = _camera_shift(match.tracks[match.tracks["missed"] == 1], boxes)
    moved = match.tracks.copy()
    moved["centre"] += shift
    shifted = _Match(match.tracks, *_associate(moved, boxes, confident, overlap), shift)
    return shifted if votes >= (2 if seconds < LONG_SECONDS else 3) and shifted.fit > match.fit else match


class Tracker:
    """One camera's tracks. Ids count from `first_id` and are never used twice, not even after a reset."""

    def __init__(self, first_id: int = 1) -> None:
        self.next_id = first_id
        self._time_ns: int | None = None
        self._periods = collections.deque([NOMINAL_PERIOD_NS / NANOSECONDS] * 3, maxlen=_KEPT_PERIODS)
        self._tracks: Tracks = np.zeros(0, _TRACK)
        self.reset()

    def reset(self) -> None:
        self._forgotten, self._tracks = self._tracks, np.zeros(0, _TRACK)

    def undo_reset(self) -> None:
        """Go on with the tracks from before the last `reset`."""
        self._tracks = self._forgotten

    def rescale(self, from_wh: tuple[int, int], to_wh: tuple[int, int]) -> None:
        """Follow a change of the frames' size."""
        for field in ("centre", "size", "velocity"):
            self._tracks[field] *= np.divide(to_wh, from_wh)

    def live_ids(self) -> set[int]:
        """The tracks that a later box may still join."""
        return set(self._tracks["id"].tolist())

    def update(self, detections: Detections, time_ns: int) -> Detections:
        """The same boxes, with `track_ids`. A time before the last one starts afresh."""
        period = sum(self._periods) / len(self._periods)  # not the median, as frames may come in bursts
        seconds = period if self._time_ns in (None, time_ns) else (time_ns - (self._time_ns or 0)) / NANOSECONDS
        self._time_ns = time_ns
        if seconds < 0:
            self.reset()
        else:
            self._periods.append(min(seconds, _LONGEST_PERIODS * period))
        boxes, confident = _as_tracks(detections), detections.scores >= CONFIDENT
        tracks, chosen, _, shift = _match(self._tracks, boxes, confident, seconds, period)

        known = chosen >= 0
        before = tracks[chosen[known]]
        surprise = (boxes["centre"][known] - before["centre"]) / np.maximum(before["unseen"], period)[:, None]
        boxes["velocity"][known] = before["velocity"] + surprise * np.maximum(1 / before["hits"], 0.3)[:, None]
        boxes["id"][known], boxes["hits"][known] = before["id"], before["hits"]
        boxes["hits"] += 1
        new = np.flatnonzero(~known)
        boxes["id"][new] = self.next_id + np.arange(len(new))
        self.next_id += len(new)
        lost = np.delete(tracks, chosen[known])
        lost["centre"] += shift
        if known.sum() >= 3:  # what is new or out of sight most likely moves with the seabed
            boxes["velocity"][new] = lost["velocity"] = np.median(boxes["velocity"][known], 0)
        self._tracks = np.concatenate([boxes, lost[(lost["hits"] > 1) | (lost["missed"] < MEMORY_FRAMES)]])
        return replace(detections, track_ids=boxes["id"].copy())
