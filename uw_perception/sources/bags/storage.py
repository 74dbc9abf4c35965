"""What each storage format provides."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple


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


class Storage(ABC):
    """One file of a bag. Its methods raise whatever the damage makes its library raise."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @abstractmethod
    def topics(self) -> Iterator[tuple[str, Topic]]: ...

    @abstractmethod
    def records(self, topics: Collection[str]) -> Iterator[Record]:
        """The messages of `topics` in the order of recording."""
