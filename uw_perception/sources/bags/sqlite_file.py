"""rosbag2's sqlite3 files. rosbags refuses one that is cut short, so the two queries are made here."""

from __future__ import annotations

import contextlib
import sqlite3
from collections.abc import Collection, Iterator

from uw_perception.sources.bags.storage import Record, Schema, Storage, Topic


class SqliteFile(Storage):
    """An SQLite file of a ROS 2 bag."""

    def _connect(self) -> contextlib.closing[sqlite3.Connection]:
        database = sqlite3.connect(f"{self.path.absolute().as_uri()}?immutable=1", uri=True, check_same_thread=False)
        database.execute("PRAGMA writable_schema=ON")  # opens a file that is shorter than its header says
        return contextlib.closing(database)

    def topics(self) -> Iterator[tuple[str, Topic]]:
        with self._connect() as database:
            rows = database.execute("SELECT id, name, type FROM topics").fetchall()
            counts = None
            with contextlib.suppress(sqlite3.DatabaseError):  # reading the messages reports the damage
                counts = dict(database.execute("SELECT topic_id, count(*) FROM messages GROUP BY topic_id"))
        for topic_id, name, type_name in rows:
            yield name, Topic(type_name, None if counts is None else counts.get(topic_id, 0))

    def records(self, topics: Collection[str]) -> Iterator[Record]:
        with self._connect() as database:
            names = {
                i: (name, Schema(kind, "cdr"))
                for i, name, kind in database.execute("SELECT id, name, type FROM topics")
                if name in topics
            }
            ids = ",".join(str(int(i)) for i in names)
            query = f"SELECT topic_id, timestamp, data FROM messages NOT INDEXED WHERE topic_id IN ({ids}) ORDER BY id"
            for topic_id, time_ns, data in database.execute(query):
                yield Record(names[topic_id][0], time_ns, data, names[topic_id][1])
