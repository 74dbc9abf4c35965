"""Write a survey's three tables and its report."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from uw_perception.core.frames import NANOSECONDS
from uw_perception.imaging.annotation import annotate
from uw_perception.outputs.reports import chart, data_uri, jpeg_uri, legend, pictures_again, write_page
from uw_perception.outputs.tables import DETECTION_COLUMNS, csv_file, detection_rows
from uw_perception.outputs.viame import frame_numbers, viame_file
from uw_perception.sources.bags.navigation import Navigation
from uw_perception.sources.source import Source
from uw_perception.survey.counting import Census, ClassCount, FrameRef

_BINS, _MAX_LINES, _PICTURE_SIZE = 300, 10, 960


def clock(seconds: float) -> str:
    """Seconds as `HH:MM:SS.mmm`."""
    minutes, milliseconds = divmod(max(0, round(seconds * 1000)), 60_000)
    return f"{minutes // 60:02d}:{minutes % 60:02d}:{milliseconds / 1000:06.3f}"


def _abundance(names: Sequence[str], seconds: NDArray[np.float64], in_view: NDArray[np.int32], timed: bool) -> str:
    starts = np.unique(np.linspace(0, len(seconds), _BINS, endpoint=False).astype(int))
    drawn = [int(i) for i in np.argsort(-in_view.sum(0), kind="stable")[:_MAX_LINES] if in_view[:, i].any()]
    with chart(10.6, 3) as figure:
        axes = figure.add_subplot(
            xlabel="Seconds from the start" if timed else "Image number", ylabel="Most in view at once"
        )
        if drawn:
            axes.plot(
                seconds[starts] if timed else starts,
                np.maximum.reduceat(in_view[:, drawn], starts),
                drawstyle="steps-post",
            )
            legend(axes, [names[index] for index in drawn], "upper right")
        axes.set_ylim(0, 1.3 * max(1, int(in_view.max())))
        axes.locator_params("y", integer=True)
        return figure.uri()


class SurveyWriter:
    """Writes a finished census as tables and a report."""

    def __init__(self, census: Census, source: Source, positions: Navigation | None) -> None:
        self._census, self._source, self._positions = census, source, positions
        self._place_columns = positions.columns if positions else ()
        self.counts, self._times, self._in_view = census.counts()

    def _seconds(self, moment: FrameRef) -> float:
        return (moment.time_ns - int(self._times[0])) / NANOSECONDS

    def _when(self, moment: FrameRef) -> str:
        return clock(self._seconds(moment)) if self._source.timed else moment.name

    def _place(self, moment: FrameRef) -> list[float | None]:
        when = moment.time_ns if moment.recorded_ns is None else moment.recorded_ns
        return self._positions.at(when) if self._positions else []

    def _caption(self, moment: FrameRef) -> str:
        place = [
            f"{name} {value:.{7 if name[0] == 'l' else 2}f}"
            for name, value in zip(self._place_columns, self._place(moment), strict=True)
            if value is not None
        ]
        return ", ".join([self._when(moment), f"frame {moment.index}", *place])

    def write_tables(self, folder: Path) -> None:
        self._write_sightings(folder)
        self._write_counts(folder)

    def _write_sightings(self, folder: Path) -> None:
        columns = [*DETECTION_COLUMNS, "individual", *self._place_columns]
        fps, numbers = frame_numbers(self._source, self._times) if self._source.timed else (None, None)
        if numbers is not None and (shared := np.count_nonzero(np.diff(numbers) == 0)):
            self._source.note(
                f"The frame rate varies, and DIVE shows {fps:.4g} frames a second, so in viame.csv {shared} frames "
                "share the next one's number and boxes. detections.csv has every frame."
            )
        scores = {number: individual.score for number, individual in self._census.individuals.items()}
        with (
            csv_file(folder / "detections.csv", columns) as add,
            viame_file(folder / "viame.csv", fps, scores) as add_tracks,
        ):
            for position, (moment, everything, counted) in enumerate(self._census.sightings()):
                place = self._place(moment)
                rows = detection_rows(moment.index, moment.stamp_ns, moment.name, everything)
                for row, number in zip(rows, everything.ids, strict=True):
                    add([*row, number, *place])
                add_tracks(moment.index if numbers is None else int(numbers[position]), self._when(moment), counted)

    def _write_counts(self, folder: Path) -> None:
        columns = ["class", "individuals", "max_n", "max_n_seconds", "max_n_frame", *self._place_columns]
        with csv_file(folder / "counts.csv", columns) as add:
            for name, count in zip(self._census.names, self.counts, strict=True):
                row: list[object] = [name, count.individuals, count.max_n]
                if moment := count.moment:
                    row += [round(self._seconds(moment), 3), moment.index, *self._place(moment)]
                add(row + [None] * (len(columns) - len(row)))

    def _max_n_pictures(self) -> Iterator[tuple[int, str]]:
        """Each class that was seen, with its MaxN frame as an image URI."""
        wanted = {count.moment.index for count in self.counts if count.moment}
        for index, picture in pictures_again(self._source, wanted, _PICTURE_SIZE):
            for class_id, count in enumerate(self.counts):
                if count.moment and count.boxes and count.moment.index == index:
                    yield class_id, jpeg_uri(annotate(picture, count.boxes, _PICTURE_SIZE, enlarge=True, ids_only=True))

    def _section(self, class_id: int, count: ClassCount, picture: str | None) -> dict[str, Any]:
        assert count.moment is not None
        individuals = [
            {
                "id": number,
                "uri": data_uri("image/jpeg", bytes(one.crop)),
                "frames": one.frames,
                "score": one.score,
                "caption": self._caption(one.best),
            }
            for number, one in sorted(self._census.individuals.items())
            if one.class_id == class_id
        ]
        return {
            "name": self._census.names[class_id],
            "max_n": count.max_n,
            "caption": self._caption(count.moment),
            "picture": picture,
            "individuals": individuals,
        }

    def write_report(self, folder: Path, detector: str, further_notes: Sequence[str]) -> list[str]:
        """Write `report.html`, and return its notes, the source's first. `detector` says what did the counting."""
        pictures = dict(self._max_n_pictures())
        notes = list(dict.fromkeys([*self._source.notes, *further_notes]))
        write_page(
            folder / "report.html",
            "survey.html",
            source=self._source,
            survey=self._census,
            detector=detector,
            notes=notes,
            positions=self._positions,
            abundance=_abundance(
                self._census.names, (self._times - self._times[0]) / NANOSECONDS, self._in_view, self._source.timed
            ),
            classes=[
                self._section(class_id, count, pictures.get(class_id))
                for class_id, count in enumerate(self.counts)
                if count.moment
            ],
            unseen=[name for name, count in zip(self._census.names, self.counts, strict=True) if not count.moment],
        )
        return notes
