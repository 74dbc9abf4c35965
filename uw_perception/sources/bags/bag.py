"""A bag as topics and messages, whatever its storage, splitting, compression or damage."""

from __future__ import annotations

import contextlib
import functools
import re
import shutil
import sqlite3
import tempfile
import weakref
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any

import yaml
import zstandard

from uw_perception.core.errors import FrameError, SourceError
from uw_perception.sources.bags.encodings import deserialize, ros2_type
from uw_perception.sources.bags.mcap_file import McapFile
from uw_perception.sources.bags.ros1_file import Ros1File
from uw_perception.sources.bags.sqlite_file import SqliteFile
from uw_perception.sources.bags.storage import Record, Storage, Topic
from uw_perception.sources.files import BAG_FILE, bag_files

_STORAGES: dict[str, type[Storage]] = {"mcap": McapFile, "db3": SqliteFile, "bag": Ros1File}
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
MAX_MESSAGE_BYTES = 2**30


class Bag:
    """A ROS 1 or ROS 2 bag, in one file or several.

    `note` is told of damage. Reading stops at the damage in a file, and goes on with the next file.
    """

    def __init__(self, path: Path, note: Callable[[str], None]) -> None:
        self.path, self._note = path, note
        self.topics: dict[str, Topic] = {}
        self._files: list[tuple[str, Storage, set[str]]] = []
        files = bag_files(path)
        self._check_whole(files)
        for file in files:
            self._add(file)
        if not self.topics:
            raise SourceError(f"{path} holds no readable topics: it is empty, damaged from its start, or not a bag.")

    def _check_whole(self, files: list[Path]) -> None:
        listed = None
        with contextlib.suppress(OSError, KeyError, TypeError, yaml.YAMLError):  # the metadata is optional
            metadata = yaml.safe_load((self.path / "metadata.yaml").read_bytes())
            listed = metadata["rosbag2_bagfile_information"]["relative_file_paths"]
        if listed and len(listed) > len(files):
            self._note(f"{self.path.name} has {len(files)} of the {len(listed)} files that its metadata.yaml lists.")
        if not listed and len({re.sub(r"[-_\d]*$", "", BAG_FILE.sub("", file.name)) for file in files}) > 1:
            raise SourceError(
                f"{self.path} holds several bags ({', '.join(file.name for file in files[:6])}). Give one."
            )

    @contextlib.contextmanager
    def _up_to_damage(self, name: str) -> Iterator[None]:
        try:
            yield
        except OSError:
            raise
        except Exception as error:  # damage makes the libraries raise anything
            self._note(
                f"{name} is damaged or was cut short ({str(error) or 'it ends early':.100}); "
                "it was read up to that point."
            )

    @functools.cached_property
    def _scratch(self) -> Path:
        folder = tempfile.mkdtemp(prefix="uw_perception-bag-")
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        return Path(folder)

    def _readable(self, file: Path) -> Path:
        """The file itself, or a copy where reading it takes unpacking or replaying a journal."""
        journal = file.with_name(f"{file.name}-wal")
        if file.suffix == ".zstd":
            copy = self._scratch / file.stem
            with file.open("rb") as packed, copy.open("wb") as plain, self._up_to_damage(file.name):
                zstandard.ZstdDecompressor().copy_stream(packed, plain)
            return copy
        if journal.exists() and journal.stat().st_size:
            for part in (file, journal):
                shutil.copyfile(part, self._scratch / part.name)
            self._note(f"{file.name} was never closed; its journal was replayed in a copy.")
            with (
                contextlib.closing(sqlite3.connect(self._scratch / file.name)) as database,
                self._up_to_damage(file.name),
            ):
                database.execute("PRAGMA wal_checkpoint")
            return self._scratch / file.name
        return file

    def _add(self, file: Path) -> None:
        storage = _STORAGES[BAG_FILE.findall(file.name)[0].lower()](self._readable(file))
        names: set[str] = set()
        with self._up_to_damage(file.name):
            for name, topic in storage.topics():
                names.add(name)
                topic.type = ros2_type(topic.type)
                known = self.topics.setdefault(name, topic)
                if known is not topic:
                    known.count = None if known.count is None or topic.count is None else known.count + topic.count
        self._files.append((file.name, storage, names))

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
        """The serialised messages of these topics, file by file."""
        for name, storage, present in self._files:
            if present.intersection(topics):
                with self._up_to_damage(name):
                    yield from storage.records(topics)

    def message(self, record: Record) -> Any:
        """A record's message, as the type of `layouts.typestore` that its topic names, or raise `FrameError`."""
        data = record.data
        try:
            if record.schema.encoding == "cdr" and data.startswith(_ZSTD_MAGIC):
                data = (
                    zstandard.ZstdDecompressor().stream_reader(data).read(min(MAX_MESSAGE_BYTES, _unpacked_size(data)))
                )
            return deserialize(data, record.schema)
        except Exception as error:  # as above
            raise FrameError(f"A message on {record.topic} is not a valid {self.topics[record.topic].type}.") from error


def _unpacked_size(data: bytes) -> int:
    size = zstandard.frame_content_size(data)
    return size if size >= 0 else MAX_MESSAGE_BYTES
