"""rosbag2's sqlite3 files. rosbags refuses one that is damaged or cut short, so the queries are made here."""

from __future__ import annotations

import contextlib
import sqlite3
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from uw_perception.sources.bags.storage import Placed, Record, Schema, Storage, Topic

_LAST_ID = 2**63 - 1
_DAMAGE = (sqlite3.DatabaseError, UnicodeDecodeError, MemoryError)  # SQLite reports some wrong lengths as the last


class SqliteFile(Storage):
    """An SQLite file of a ROS 2 bag."""

    MAGIC = b"SQLite format 3\0"

    def __init__(self, path: Path, name: str, note: Callable[[str], None]) -> None:
        super().__init__(path, name, note)
        self._channels: dict[int, tuple[str, Schema]] = {}
        self._counts: dict[int, int] = {}

    def _connect(self) -> contextlib.closing[sqlite3.Connection]:
        self.path.open("rb").close()  # SQLite would not say why it cannot
        database = sqlite3.connect(f"{self.path.absolute().as_uri()}?immutable=1", uri=True, check_same_thread=False)
        database.text_factory = lambda text: text.decode(errors="replace")
        database.execute("PRAGMA writable_schema=ON")  # opens a file that is shorter than its header says
        return contextlib.closing(database)

    def _query(self, query: str) -> list[Any] | None:
        """The rows, or None if the table is absent or damaged."""
        with contextlib.suppress(*_DAMAGE), self._connect() as database:
            return database.execute(query).fetchall()
        return None

    def topics(self) -> Iterator[tuple[str, Topic]]:
        definitions = dict(
            self._query("SELECT topic_type, CAST(encoded_message_definition AS BLOB) FROM message_definitions") or ()
        )
        counts = self._query("SELECT topic_id, count(*) FROM messages GROUP BY topic_id")
        self._counts, by_id = dict(counts or ()), dict(counts or ())
        for channel, name, type_name in self._query("SELECT id, name, type FROM topics") or ():
            if isinstance(channel, int) and isinstance(name, str) and isinstance(type_name, str):
                self._channels[channel] = name, Schema(type_name, "cdr", definitions.get(type_name) or b"")
                yield name, Topic(type_name, None if counts is None else by_id.pop(channel, 0))
        if by_id and self._channels:
            self._note_damage(-1, f"{sum(by_id.values()):,} of its messages, whose topics it no longer names,")

    def span_ns(self) -> tuple[int, int] | None:
        query = "SELECT CAST(timestamp AS INTEGER) FROM messages WHERE timestamp NOT NULL ORDER BY id {} LIMIT 1"
        first, last = self._query(query.format("ASC")), self._query(query.format("DESC"))
        return (first[0][0], last[0][0]) if first and last else None

    def _step_over_damage(self, database: sqlite3.Connection, start: int) -> int | None:
        """The id of the first whole row from `start` on. The steps grow, so that a missing end is soon crossed."""
        tried = start
        while tried < _LAST_ID:
            with contextlib.suppress(*_DAMAGE):
                query = "SELECT id, data FROM messages NOT INDEXED WHERE id >= ? ORDER BY id LIMIT 1"
                if (row := database.execute(query, [tried]).fetchone()) is None:
                    self._note_damage(start, f"its last {tried - start:,} or so messages")
                    return None
                if isinstance(row[0], int) and row[0] >= tried:
                    if row[0] > start:
                        self._note_damage(start, f"{row[0] - start:,} of its messages, from number {start:,} on,")
                    return row[0]
            tried += 1 + (tried - start) // 64
        self._note_cut_short()
        return None

    def _topic_records(self, topic: str) -> Iterator[Placed]:
        if not (channels := [channel for channel, (name, _) in self._channels.items() if name == topic]):
            return
        ids, missing = ",".join(map(str, channels)), sum(self._counts.get(channel, 0) for channel in channels)
        query = (
            f"SELECT id, topic_id, timestamp, CASE WHEN topic_id IN ({ids}) THEN data END FROM messages NOT INDEXED "
            f"WHERE id >= ? AND (? OR topic_id IN ({ids})) ORDER BY id LIMIT ?"
        )
        start, single_rows = 0, False
        with self._connect() as database:
            while start < _LAST_ID:
                try:
                    # Python reads a row ahead, and drops the one in hand if that fails. So damage is neared row by row.
                    rows, last = database.execute(query, [start, single_rows, 1 if single_rows else -1]), None
                    for last, channel, time_ns, data in rows:
                        start = max(start, last if isinstance(last, int) else 0) + 1
                        if isinstance(data, bytes) and isinstance(time_ns, int) and channel in self._channels:
                            missing -= 1
                            yield (start, 0), Record(topic, time_ns, data, self._channels[channel][1])
                    if last is None or not single_rows:
                        break
                except _DAMAGE:
                    if single_rows:
                        if (resumed := self._step_over_damage(database, start)) is None:
                            return
                        start = resumed + (resumed == start)
                    single_rows = not single_rows
        self.check_unchanged()
        if missing > 0 and not self._damaged:
            self._note_damage(0, f"{missing:,} of its messages on {topic}")
