"""What each storage format provides."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple


@dataclass
class Topic:
    """A topic's message type, its number of messages if that is known, and the type's definition."""

    type: str
    count: int | None
    definition: str = ""


class Record(NamedTuple):
    """One serialised message, with its topic and its time of recording."""

    topic: str
    time_ns: int
    data: bytes


class Storage(ABC):
    """One file of a bag. Its methods raise whatever the damage makes its library raise."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @abstractmethod
    def topics(self) -> Iterator[tuple[str, Topic]]: ...

    @abstractmethod
    def records(self, topics: Collection[str]) -> Iterator[Record]:
        """The messages of `topics` in the order of recording."""
