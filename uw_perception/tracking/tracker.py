"""Give each box the id of its individual.

This is ByteTrack's two rounds of association (Zhang et al. 2022), with three departures for a vehicle's camera:
motion goes by time stamps rather than frames, a shift that all boxes share is taken as the camera's, and every box
gets an id at once. It is written here because the libraries need numpy 2 or torch.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import lap
import numpy as np
from numpy.typing import NDArray

from uw_perception.core.detections import Detections, box_iou
from uw_perception.core.frames import NANOSECONDS

CONFIDENT = 0.5
MIN_OVERLAP = 0.2
MARGIN = 0.25  # boxes are compared enlarged by this share of their size, so that a small, quick one still overlaps
CLASS_CHANGE_COST, YOUTH_COST = 0.15, 0.4
MEMORY_SECONDS, MEMORY_FRAMES, RESET_SECONDS = 1.0, 2, 5.0
_NOMINAL_SECONDS = 1 / 30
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
    boxes = _enlarged(tracks)
    return np.asarray(((box_iou(boxes, boxes) > 0.6) & (tracks["id"][:, None] > tracks["id"])).any(1))


def _associate(tracks: Tracks, boxes: Tracks, confident: NDArray[np.bool_]) -> tuple[Rows, float]:
    """Each box's track, or -1, and the sum of how well the pairs fit. Confident boxes choose first."""
    cost = (
        1
        - box_iou(_enlarged(boxes), _enlarged(tracks))
        + CLASS_CHANGE_COST * (boxes["class_id"][:, None] != tracks["class_id"])
    )
    cost += YOUTH_COST * _repeats_older(tracks)
    chosen, fit = np.full(len(boxes), -1), 1 - cost
    for rows in (np.flatnonzero(confident), np.flatnonzero(~confident)):
        if len(rows) and len(tracks):
            chosen[rows] = lap.lapjv(cost[rows], extend_cost=True, cost_limit=1 - MIN_OVERLAP)[1]
            cost[:, chosen[chosen >= 0]] = 2
    return chosen, float(fit[chosen >= 0, chosen[chosen >= 0]].sum())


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


class Tracker:
    """One camera's tracks. Ids count from `first_id` and are never used twice, not even after a reset."""

    def __init__(self, first_id: int = 1) -> None:
        self.next_id = first_id
        self.reset()

    def reset(self) -> None:
        self._tracks: Tracks = np.zeros(0, _TRACK)
        self._stamp_ns = 0

    def live_ids(self) -> set[int]:
        """The tracks that a later box may still join."""
        return set(self._tracks["id"].tolist())

    def _advance(self, stamp_ns: int) -> Tracks:
        seconds = (stamp_ns - self._stamp_ns) / NANOSECONDS or _NOMINAL_SECONDS  # some drivers never set the stamp
        if not 0 < seconds < RESET_SECONDS:
            self.reset()
        self._stamp_ns, tracks = stamp_ns, self._tracks
        tracks["centre"] += tracks["velocity"] * seconds
        tracks["unseen"] += seconds
        tracks["missed"] += 1
        return tracks[(tracks["unseen"] <= MEMORY_SECONDS) | (tracks["missed"] <= MEMORY_FRAMES)]

    def update(self, detections: Detections, stamp_ns: int) -> Detections:
        """The same boxes, with `track_ids`."""
        tracks, boxes, confident = self._advance(stamp_ns), _as_tracks(detections), detections.scores >= CONFIDENT
        expected, recent = tracks["centre"].copy(), tracks[tracks["missed"] == 1]
        chosen, fit = _associate(tracks, boxes, confident)
        if fit < 0.6 * min(len(recent), len(boxes)):
            shift, votes = _camera_shift(recent, boxes)
            moved = tracks.copy()
            moved["centre"] += shift
            again, better_fit = _associate(moved, boxes, confident)
            if votes >= 2 and better_fit > fit:
                tracks, chosen = moved, again

        known = chosen >= 0
        before = tracks[chosen[known]]
        surprise = (boxes["centre"][known] - expected[chosen[known]]) / np.maximum(before["unseen"], 1e-3)[:, None]
        boxes["velocity"][known] = before["velocity"] + surprise * np.maximum(1 / before["hits"], 0.3)[:, None]
        boxes["id"][known], boxes["hits"][known] = before["id"], before["hits"]
        boxes["hits"] += 1
        new = np.flatnonzero(~known)
        boxes["id"][new] = self.next_id + np.arange(len(new))
        self.next_id += len(new)
        lost = np.delete(tracks, chosen[known])
        if known.sum() >= 3:  # what is new or out of sight most likely moves with the seabed
            boxes["velocity"][new] = lost["velocity"] = np.median(boxes["velocity"][known], 0)
        self._tracks = np.concatenate([boxes, lost[(lost["hits"] > 1) | (lost["missed"] < MEMORY_FRAMES)]])
        return replace(detections, track_ids=boxes["id"].copy())
