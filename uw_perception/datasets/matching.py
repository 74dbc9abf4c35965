"""Choose the rule by which labels are joined to a source's frames."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from uw_perception.core.errors import SourceError
from uw_perception.core.frames import frame_name
from uw_perception.datasets.extracted import ExtractedGroundTruth
from uw_perception.datasets.file_names import (
    earlier_stems,
    extracted_frame,
    file_stem,
    number_in,
    plain_stem,
    stamp_in,
)
from uw_perception.datasets.frame_times import sampled_frames, scan
from uw_perception.datasets.ground_truth import GroundTruth, KeyedGroundTruth, NamedGroundTruth, VideoGroundTruth
from uw_perception.datasets.label import LabelSet, VideoLabels
from uw_perception.sources.files import some_names
from uw_perception.sources.source import Source


def _obvious_rule(source: Source, labels: LabelSet, stems: list[str]) -> str:
    first = next(iter(source), None)
    if first is None or not first.name.endswith(frame_name(first.index, first.stamp_ns)) or not source.timed:
        return "name"
    if all(stamp_in(stem) is not None for stem in stems):
        return "stamp"
    if labels.numbered or any(re.fullmatch(r"(?:frame_?)?0+", earlier_stems(stem)[-1]) for stem in stems):
        return "index0"
    raise SourceError(
        f"{source.name} has no file names, and a label called {stems[0]!r} does not say which frame it means. "
        "If it holds the frame's number, add --match index0 (counted from 0, as CVAT does) or --match index1 "
        "(from 1, as ffmpeg does). Otherwise name each label after its frame's stamp in nanoseconds."
    )


def _video_of(source: Source, videos: Sequence[VideoLabels]) -> VideoLabels:
    def key(name: str) -> str:
        return plain_stem(PurePosixPath(name).stem)

    found = [video for video in videos if key(video.name) == key(source.name) or len(videos) == 1]
    if len(found) != 1:
        raise SourceError(
            f"The labels are of {len(videos)} videos ({some_names([video.name for video in videos])}), and their names "
            f"do not say which is {source.name}. Give one video's labels with --labels."
        )
    return found[0]


def _join_video(source: Source, labels: LabelSet, rule: str, frame_names: Sequence[str]) -> GroundTruth:
    video = _video_of(source, labels.videos)
    stems = [file_stem(PurePosixPath(name)) for name in frame_names]
    if rule in ("index0", "index1"):
        return VideoGroundTruth(source, labels.names, video, lambda frame: frame.index + (rule == "index1"))
    if stems and all(re.fullmatch(r"frame_\d{6}", stem) for stem in stems):
        # CVAT exports a video's frames under their numbers.
        return VideoGroundTruth(source, labels.names, video, lambda frame: number_in(frame.name.rpartition(".")[0]))
    if stems and (video.last >= len(stems) or list(frame_names) != sorted(frame_names)):
        raise SourceError(
            f"{video.origin} numbers the frames, up to {video.last}, and does not name the {len(stems)} pictures of "
            f"{source.name}. Give the video, export the labels for images, or add --match index0 to count the pictures "
            "in their natural order."
        )
    if video.rate and source.timed:
        numbers = sampled_frames(scan(source), video.rate)
        return VideoGroundTruth(source, labels.names, video, lambda frame: numbers.get(frame.index))
    return VideoGroundTruth(source, labels.names, video, lambda frame: frame.index)


def join(source: Source, labels: LabelSet, rule: str, frame_names: Sequence[str] = ()) -> GroundTruth:
    """Match labels to a source's frames by a `rule`: `auto`, `name`, `stamp`, `index0` or `index1`."""
    if labels.videos and labels.entries:
        raise SourceError(
            f"The labels are both of pictures ({labels.entries[0].place}) and of a video ({labels.videos[0].origin}). "
            "Choose with --labels."
        )
    if labels.videos:
        return _join_video(source, labels, rule, frame_names)
    stems = [file_stem(entry.place) for entry in labels.entries]
    if not stems:
        raise SourceError(" ".join(["The labels list no images.", *labels.notes[:3]]))
    rule = _obvious_rule(source, labels, stems) if rule == "auto" else rule
    if rule == "name":
        return NamedGroundTruth(source, labels, frame_names)
    extracted = list(filter(None, map(extracted_frame, stems)))
    if rule == "stamp" and len(extracted) == len(stems):
        return ExtractedGroundTruth(source, labels, zip(extracted, labels.entries, strict=True))
    what = "stamp" if rule == "stamp" else "frame number"
    keyed = []
    for stem, entry in zip(stems, labels.entries, strict=True):
        value = number_in(stem) if rule != "stamp" or stem.isdecimal() else stamp_in(stem)
        if value is None:
            raise SourceError(f"The label {entry.place} has no {what} in its name.")
        keyed.append((value, entry))
    return KeyedGroundTruth(
        source,
        labels.names,
        keyed,
        lambda frame: frame.stamp_ns if rule == "stamp" else frame.index + (rule == "index1"),
        what,
    )
