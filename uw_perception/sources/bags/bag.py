"""A bag as topics and messages, whatever its storage, splitting, compression or damage."""

from __future__ import annotations

import contextlib
import errno
import functools
import shutil
import sqlite3
import tempfile
import weakref
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

import zstandard

from uw_perception.core.errors import FrameError, SourceError
from uw_perception.sources.bags.chunks import unpack
from uw_perception.sources.bags.encodings import deserialize, ros2_type
from uw_perception.sources.bags.mcap_file import McapFile
from uw_perception.sources.bags.parts import open_parts
from uw_perception.sources.bags.ros1_file import Ros1File
from uw_perception.sources.bags.sqlite_file import SqliteFile
from uw_perception.sources.bags.storage import Record, Storage, Topic, UnreadableError
from uw_perception.sources.files import BAG_FILE

_STORAGES: dict[str, type[Storage]] = {"mcap": McapFile, "db3": SqliteFile, "bag": Ros1File}
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextlib.contextmanager
def _reading(name: str) -> Iterator[None]:
    """Give a failure of the disk its cause and remedy."""
    try:
        yield
    except SourceError:
        raise
    except FileNotFoundError as error:
        raise UnreadableError(
            f"{name} vanished while it was being read. Was it moved, or its drive unplugged? Put it back and run again."
        ) from error
    except OSError as error:
        raise UnreadableError(f"{name} cannot be read: {error.strerror}. Check the file and its drive.") from error


def _first_bytes(file: Path) -> bytes:
    with file.open("rb") as stream:
        return stream.read(16)


class Bag:
    """A ROS 1 or ROS 2 bag, in one file or several.

    `note` is told of files that are missing or left out, and of damage. It is told again whenever reading steps over
    that damage, so that a video decoder can start afresh.
    """

    def __init__(self, path: Path, note: Callable[[str], None]) -> None:
        self.path, self._note = path, note
        self.topics: dict[str, Topic] = {}
        with _reading(path.name):
            self._parts = open_parts(path, self._open, note)
        if not self.topics:
            raise SourceError(f"{path} holds no readable topics: it is empty, damaged from its start, or not a bag.")

    @functools.cached_property
    def _scratch(self) -> Path:
        folder = tempfile.mkdtemp(prefix="uw_perception-bag-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return Path(folder)

    @contextlib.contextmanager
    def _copying(self, file: Path) -> Iterator[Path]:
        """A place for a file's copy in the temporary folder."""
        try:
            if file.stat().st_size > shutil.disk_usage(self._scratch).free:
                raise OSError(errno.ENOSPC, "")
            yield self._scratch / file.name
        except OSError as error:
            if error.errno not in _NO_ROOM:
                raise
            if "_scratch" in vars(self):
                shutil.rmtree(self._scratch, ignore_errors=True)
            raise SourceError(
                f"{file.name} must be unpacked to be read, and the temporary folder {tempfile.gettempdir()} has too "
                "little space for that. Set TMPDIR to a folder on a larger disk."
            ) from error

    def _unpacked(self, file: Path) -> Path:
        with self._copying(file) as copy, file.open("rb") as packed, copy.open("wb") as plain:
            try:
                zstandard.ZstdDecompressor().copy_stream(packed, plain)
            except zstandard.ZstdError:
                share = 100 * packed.tell() // file.stat().st_size
                self._note(f"{file.name} is damaged, and only about its first {share}% could be unpacked.")
        return copy

    def _replayed(self, file: Path, journal: Path) -> Path:
        with self._copying(file) as copy:
            shutil.copyfile(file, copy)
            shutil.copyfile(journal, copy.with_name(journal.name))
            try:
                with contextlib.closing(sqlite3.connect(copy)) as database:
                    database.execute("PRAGMA wal_checkpoint")
                self._note(f"{file.name} was never closed; its journal was replayed in a copy.")
            except sqlite3.DatabaseError as error:
                self._note(f"{file.name} was never closed, and its last messages could not be recovered ({error}).")
        return copy

    def _open(self, file: Path) -> Storage:
        """Open one file, or a copy where reading it takes unpacking or replaying a journal, and add its topics."""
        with _reading(file.name):
            readable, journal = file, file.with_name(f"{file.name}-wal")
            if _first_bytes(file).startswith(_ZSTD_MAGIC):
                readable = self._unpacked(file)
            elif journal.exists() and journal.stat().st_size:
                readable = self._replayed(file, journal)
            head, by_ending = _first_bytes(readable), _STORAGES[BAG_FILE.findall(file.name)[0].lower()]
            kind = next((kind for kind in _STORAGES.values() if head.startswith(kind.MAGIC)), by_ending)
            storage = kind(readable, file.name, self._note)
            topics = list(storage.topics())
        for name, topic in topics:
            known = self.topics.setdefault(name, Topic(ros2_type(topic.type), 0))
            known.count = None if known.count is None or topic.count is None else known.count + topic.count
        if not topics and file != self.path:
            self._note(f"{file.name} holds no readable topics.")
        return storage

    def topics_of(self, *types: str) -> list[str]:
        return [name for name, topic in self.topics.items() if topic.type in types]

    def listing(self) -> str:
        return "".join(f"\n  {name} ({topic.type})" for name, topic in sorted(self.topics.items()))

    def choose(self, wanted: str | None, candidates: list[str], what: str, option: str) -> str:
        """The topic that the user named, or the only candidate."""
        matching = [name for name in candidates if wanted is None or name.strip("/") == wanted.strip("/")]
        if len(matching) == 1:
            return matching[0]
        if matching:
            raise SourceError(
                f"{self.path} has several {what} topics: {', '.join(matching)}. Choose one with {option}."
            )
        raise SourceError(
            f"{self.path} has no {what} topic{f' {wanted}' if wanted else ''}. Its topics are:{self.listing()}"
        )

    def records(self, topics: Collection[str]) -> Iterator[Record]:
        """The serialised messages of these topics, file by file, in the order of recording."""
        for storage in self._parts:
            with _reading(storage.name):
                yield from storage.records(topics)

    def message(self, record: Record) -> Any:
        """A record's message, as the type of `layouts.typestore` that its topic names, or raise `FrameError`."""
        data, schema, type_name = record.data, record.schema, self.topics[record.topic].type
        if ros2_type(schema.name) != type_name:
            raise FrameError(f"A message on {record.topic} is a {schema.name}, unlike the topic's {type_name}.")
        try:
            is_packed = schema.encoding == "cdr" and data.startswith(_ZSTD_MAGIC)
            return deserialize(unpack(data, "zstd", 0) if is_packed else data, schema)
        except Exception as error:  # damage makes the libraries raise anything
            raise FrameError(
                f"A message on {record.topic} is not a valid {type_name} in the encoding {schema.encoding!r:.40}."
            ) from error
