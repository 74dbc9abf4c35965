"""MCAP files. One that was never closed has no index, and is read from the start."""

from __future__ import annotations

import functools
from collections.abc import Collection, Iterator

from mcap.reader import McapReader, NonSeekingReader, SeekingReader
from mcap.records import Channel
from mcap.records import Schema as McapSchema
from mcap.stream_reader import StreamReader
from mcap.summary import Summary

from uw_perception.sources.bags.storage import Record, Schema, Storage, Topic

_END = b"\x89MCAP0\r\n"


def _topic(schema: McapSchema | None, count: int | None) -> Topic:
    if schema is None:
        return Topic("", count)
    return Topic(schema.name, count)


class McapFile(Storage):
    """An MCAP file of a ROS 2 bag."""

    @functools.cached_property
    def _summary(self) -> Summary | None:
        with self.path.open("rb") as file:
            file.seek(max(0, self.path.stat().st_size - len(_END)))
            if file.read() != _END:
                return None
            file.seek(0)
            summary = SeekingReader(file).get_summary()
        return summary if summary and summary.chunk_indexes and summary.channels else None

    def topics(self) -> Iterator[tuple[str, Topic]]:
        if summary := self._summary:
            for channel in summary.channels.values():
                count = summary.statistics.channel_message_counts.get(channel.id, 0) if summary.statistics else None
                yield channel.topic, _topic(summary.schemas.get(channel.schema_id), count)
            return
        schemas = {}
        with self.path.open("rb") as file:
            for record in StreamReader(file).records:
                if isinstance(record, McapSchema):
                    schemas[record.id] = record
                elif isinstance(record, Channel):
                    yield record.topic, _topic(schemas.get(record.schema_id), None)

    def records(self, topics: Collection[str]) -> Iterator[Record]:
        indexed = self._summary is not None
        with self.path.open("rb") as file:
            reader: McapReader = (SeekingReader if indexed else NonSeekingReader)(file, validate_crcs=True)
            # Each reader streams in one of the two orders only; in the other it loads the whole file.
            for found, channel, message in reader.iter_messages(list(topics), log_time_order=indexed):
                schema = Schema(found.name if found else "", channel.message_encoding, found.data if found else b"")
                yield Record(channel.topic, message.log_time, message.data, schema)
