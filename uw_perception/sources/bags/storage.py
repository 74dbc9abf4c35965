"""What each storage format provides, and what they share: the order of messages, and the account of damage."""

from __future__ import annotations

import heapq
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from uw_perception.core.errors import SourceError
from uw_perception.core.frames import NANOSECONDS

_NOTED_PLACES = 3


class UnreadableError(SourceError, OSError):
    """A file can no longer be read. As after any failure of a disk, a run keeps the results that it has so far."""


@dataclass
class Topic:
    """A topic's message type, and its number of messages if that is known."""

    type: str
    count: int | None


class Schema(NamedTuple):
    """How a channel's messages are stored: the type's name as written, the encoding, and any definition."""

    name: str
    encoding: str
    definition: bytes = b""


class Record(NamedTuple):
    """One serialised message, with its topic and its time of recording."""

    topic: str
    time_ns: int
    data: bytes
    schema: Schema


Placed = tuple[tuple[int, int], Record]
"""A record, after a key that rises through its file."""


def _in_runs(records: Iterator[Placed]) -> Iterator[tuple[int, int, tuple[int, int], Record]]:
    """Sort keys for one topic's records, which go on rising where the recorder's clock was set back."""
    run = latest = 0
    for place, record in records:
        if record.time_ns < latest - NANOSECONDS:
            run, latest = run + 1, 0
        latest = max(latest, record.time_ns)
        yield run, latest, place, record


def in_order_of_time(records: Iterable[Record]) -> Iterator[Record]:
    """Records sorted by their time of recording. Their data waits in a temporary file."""
    with tempfile.TemporaryFile() as spool:
        places = [(record._replace(data=b""), spool.tell(), spool.write(record.data)) for record in records]
        for record, start, size in sorted(places, key=lambda place: place[0].time_ns):
            spool.seek(start)
            yield record._replace(data=spool.read(size))


class Storage(ABC):
    """One file of a bag. `note` is told of damage, under the file's `name`."""

    MAGIC: bytes

    def __init__(self, path: Path, name: str, note: Callable[[str], None]) -> None:
        self.path, self.name, self._note = path, name, note
        self._size = path.stat().st_size
        self._damaged: dict[int, str] = {}

    @abstractmethod
    def topics(self) -> Iterator[tuple[str, Topic]]:
        """Read the file's index. This comes first, once."""

    @abstractmethod
    def span_ns(self) -> tuple[int, int] | None:
        """When the first and last messages were recorded, if they can be read."""

    @abstractmethod
    def _topic_records(self, topic: str) -> Iterator[Placed]: ...

    def records(self, topics: Collection[str]) -> Iterator[Record]:
        """Each topic's messages in the order in which they were written, and the topics interleaved by time.

        Sorting one topic by time would shuffle its frames wherever the recorder's clock was set back.
        """
        for *_, record in heapq.merge(*(_in_runs(self._topic_records(topic)) for topic in sorted(set(topics)))):
            yield record
        if len(self._damaged) > _NOTED_PLACES:
            self._note(f"{self.name} is damaged in {len(self._damaged)} places in all.")

    def check_unchanged(self) -> None:
        """Raise if the file has shrunk, or `OSError` if it is gone. One that is still being recorded may grow."""
        if (size := self.path.stat().st_size) < self._size:
            raise UnreadableError(
                f"{self.name} shrank from {self._size:,} to {size:,} bytes while it was being read. "
                "Wait until whatever is copying or writing it has finished, and run again."
            )

    def _note_damage(self, place: int, loss: str) -> None:
        self.check_unchanged()
        text = f"{self.name} is damaged: {loss} could not be read. The rest was read."
        if len(self._damaged) >= _NOTED_PLACES:
            text = f"{self.name} is damaged in further places, which were skipped too."
        self._note(self._damaged.setdefault(place, text))

    def _note_cut_short(self) -> None:
        self.check_unchanged()
        self._note(f"{self.name} was never closed or was cut short; it was read up to that point.")
