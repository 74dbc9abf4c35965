"""Bags that are damaged, were never closed, or change while they are read."""

import os
import random
import resource
import sqlite3
import struct
import subprocess
import sys
from contextlib import closing

import pytest
from bag_files import COUNT, MCAP, write_mcap, write_ros1, write_ros2
from mcap.reader import make_reader
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore
from support import picture

from uw_perception.core.errors import SourceError
from uw_perception.messages.images import image_message
from uw_perception.messages.layouts import make_header, serialize
from uw_perception.sources.any_source import open_source
from uw_perception.sources.bags.bag import Bag

STRING = "std_msgs/msg/String"
PAYLOADS = [random.Random(index).randbytes(1000) for index in range(300)]
MESSAGES = [("/a", 10**9 + index * 10**8, data) for index, data in enumerate(PAYLOADS)]
CHUNK_BYTES, PER_CHUNK = 9500, 10
MCAP_FORMS = ["mcap zstd", "mcap lz4", "mcap none", "mcap bare"]
FORMS = [*MCAP_FORMS, "bag none", "bag lz4", "bag bz2", "db3 plain"]


def write(folder, form, messages=MESSAGES, *, closed=True):
    suffix, kind = form.split()
    path = folder / f"dive.{suffix}"
    if suffix == "mcap":
        options = {"use_chunking": False} if kind == "bare" else {"compression": kind, "chunk_size": CHUNK_BYTES}
        data = write_mcap(path, messages, **options).read_bytes()
        end = struct.unpack_from("<Q", data, len(data) - 28)[0] - 13
        path.write_bytes(data if closed else data[:end])
    elif suffix == "bag":
        writer, store = rosbag1.Writer(path), get_typestore(Stores.ROS1_NOETIC)
        writer.chunk_threshold = CHUNK_BYTES
        if kind != "none":
            writer.set_compression(rosbag1.Writer.CompressionFormat[kind.upper()])
        with writer:
            topics = {name: writer.add_connection(name, STRING, typestore=store) for name in {m[0] for m in messages}}
            for topic, time_ns, data in messages:
                writer.write(topics[topic], time_ns, data)
        if not closed:
            before, field, after = path.read_bytes().partition(b"index_pos=")
            path.write_bytes((before + field + bytes(8) + after[8:])[: int.from_bytes(after[:8], "little")])
    else:
        with rosbag2.Writer(folder / "sqlite", version=8) as writer:
            store = get_typestore(Stores.ROS2_JAZZY)
            topics = {name: writer.add_connection(name, STRING, typestore=store) for name in {m[0] for m in messages}}
            for topic, time_ns, data in messages:
                writer.write(topics[topic], time_ns, data)
        next((folder / "sqlite").glob("*.db3")).rename(path)
    return path


def read(path):
    """The numbers of the messages that arrive unchanged, how many others arrive, and the notes."""
    notes = []
    bag, numbers = Bag(path, notes.append), {data: index for index, data in enumerate(PAYLOADS)}
    found = [numbers.get(record.data) for record in bag.records(bag.topics)]
    return [number for number in found if number is not None], found.count(None), " ".join(dict.fromkeys(notes))


def change(path, position, data):
    with path.open("r+b") as file:
        file.seek(position)
        file.write(data)


def flip(path, position, bit=0):
    change(path, position, bytes([path.read_bytes()[position] ^ 1 << bit]))


def chunk_starts(path):
    with path.open("rb") as file:
        return [index.chunk_start_offset for index in make_reader(file).get_summary().chunk_indexes]


@pytest.mark.parametrize("form", FORMS)
def test_a_sound_file_gives_every_message_and_no_note(tmp_path, form):
    path = write(tmp_path, form)
    assert read(path) == (list(range(300)), 0, "")
    assert Bag(path, print).topics["/a"].count == 300
    assert read(path.rename(tmp_path / "misnamed.bag")) == (list(range(300)), 0, "")


@pytest.mark.parametrize("closed", [True, False])
@pytest.mark.parametrize("first", [0, 150, 290])
@pytest.mark.parametrize("form", MCAP_FORMS[:3])
def test_a_flipped_bit_costs_its_chunk(tmp_path, form, first, closed):
    path = write(tmp_path, form, closed=closed)
    flip(path, path.read_bytes().index(PAYLOADS[first + 5][400:420]))
    numbers, wrong, notes = read(path)
    assert numbers == [*range(first), *range(first + PER_CHUNK, 300)] and not wrong
    assert "dive.mcap is damaged: " + ("10 messages" if closed else "up to 10,") in notes


@pytest.mark.parametrize("closed", [True, False])
@pytest.mark.parametrize("form", FORMS)
def test_a_wiped_sector_costs_little_and_is_noted(tmp_path, form, closed):
    path = write(tmp_path, form, closed=closed)
    change(path, path.stat().st_size // 8192 * 4096, bytes(4096))
    numbers, wrong, notes = read(path)
    assert 300 - 2 * PER_CHUNK <= len(numbers) < 300 and wrong <= 1
    assert numbers == sorted(set(numbers)) and numbers[-1] == 299 and "could not be read" in notes


@pytest.mark.parametrize("closed", [True, False])
@pytest.mark.parametrize("form", FORMS[:-1])
def test_no_bit_past_the_first_chunk_costs_more_than_a_chunk(tmp_path, form, closed):

    path, generator = write(tmp_path, form, MESSAGES[:50], closed=closed), random.Random(1)
    sound = path.read_bytes()
    # Payloads are most of the file, but the structure between them is what a reader can get wrong.
    structure = bytearray(sound)
    for data in PAYLOADS[:50]:
        structure = structure.replace(data, b"\xaa" * len(data))
    places = [place for place in range(len(sound) * 3 // 10, len(sound)) if structure[place] != 0xAA]
    for place in generator.sample(places, 60):
        path.write_bytes(sound)
        flip(path, place, generator.randrange(8))
        numbers, wrong, notes = read(path)
        assert numbers == sorted(set(numbers)) and len(numbers) >= 50 - PER_CHUNK, place
        assert len(numbers) + wrong == 50 or "damaged" in notes or "cut short" in notes, place


@pytest.mark.parametrize("suffix", ["mcap", "bag"])
def test_a_camera_is_read_though_the_only_record_of_its_topic_is_lost(tmp_path, suffix):
    if suffix == "mcap":
        images = [("/cam", n, serialize(image_message(picture(n), make_header(n, "eye")))) for n in range(COUNT)]
        path = write_mcap(tmp_path / "a.mcap", images)
    else:
        path = write_ros1(tmp_path / "a.bag", rosbag1.Writer.CompressionFormat.LZ4)
    os.truncate(path, path.stat().st_size * 9 // 10)
    change(path, 0 if suffix == "mcap" else 4200, bytes(4096))
    source = open_source(path)
    frames = list(source)
    assert [frame.stamp_ns for frame in frames][:25] == list(range(9, 34))
    assert (frames[0].load(None).pixels == picture(9)).all()
    assert any("lost the name of a camera's topic, now /recovered_" in note for note in source.notes)


def test_a_damaged_index_costs_nothing(tmp_path):
    path = write(tmp_path, "mcap zstd")
    flip(path, path.stat().st_size - 500)
    assert read(path) == (list(range(300)), 0, "")


@pytest.mark.parametrize("form", MCAP_FORMS[:3])
def test_the_chunk_that_blueos_was_writing_when_the_power_failed(tmp_path, form):
    """Rust's writer streams a chunk behind a header whose lengths are all ones."""
    path = write(tmp_path, form)
    start, name = chunk_starts(path)[-1], form[5:].replace("none", "").encode()
    os.truncate(path, start + 9 + struct.unpack_from("<Q", path.read_bytes(), start + 1)[0])
    ones = b"\xff" * 8
    change(path, start, b"\x06" + ones + bytes(16) + ones + b"\xff" * 4 + struct.pack("<I", len(name)) + name + ones)
    assert read(path) == (
        list(range(300)),
        0,
        "dive.mcap was never closed or was cut short; it was read up to that point.",
    )


@pytest.mark.parametrize("form", ["mcap zstd", "bag lz4"])
def test_zeros_after_the_end_of_a_file_that_was_never_closed(tmp_path, form):
    path = write(tmp_path, form, closed=False)
    os.truncate(path, path.stat().st_size + 3_000_000)
    numbers, _, notes = read(path)
    assert numbers == list(range(300)) and "never closed" in notes and "damaged" not in notes


@pytest.mark.parametrize("closed", [True, False])
def test_every_reading_is_told_of_each_gap_where_it_lies(tmp_path, closed):
    path, events = write(tmp_path, "mcap none", closed=closed), []
    for number in range(25, 300, 50):
        flip(path, path.read_bytes().index(PAYLOADS[number]))
    bag = Bag(path, events.append)
    for _ in range(2):
        events.clear()
        for record in bag.records(["/a"]):
            events.append(PAYLOADS.index(record.data))
        assert [events[at + 1] for at, one in enumerate(events[:-1]) if isinstance(one, str)] == [*range(30, 300, 50)]
        assert events[-1] == "dive.mcap is damaged in 6 places in all."


@pytest.mark.parametrize("form", ["mcap zstd", "bag none", "db3 plain"])
def test_a_clock_that_is_set_back_does_not_shuffle_messages(tmp_path, form):
    messages = [("/ab"[: 2 + index % 2], 10**9 + index % 150 * 10**8, data) for index, data in enumerate(PAYLOADS)]
    assert read(write(tmp_path, form, messages))[0] == list(range(300))


@pytest.mark.parametrize("form", ["mcap zstd", "bag none", "db3 plain"])
def test_topics_written_one_after_another_are_interleaved(tmp_path, form):
    messages = [("/ab"[: 2 + index % 2], time_ns, data) for index, (_, time_ns, data) in enumerate(MESSAGES)]
    assert read(write(tmp_path, form, sorted(messages)))[0] == list(range(300))


def test_a_damaged_sqlite_page_costs_exactly_its_rows(tmp_path):
    path = write(tmp_path, "db3 plain")
    data = path.read_bytes()
    page = data.index(PAYLOADS[150]) // 4096 * 4096
    lost = [number for number, payload in enumerate(PAYLOADS) if payload in data[page : page + 4096]]
    change(path, page, bytes(4096))
    with closing(sqlite3.connect(path)) as database, pytest.raises(sqlite3.DatabaseError):
        database.execute("SELECT data FROM messages").fetchall()
    numbers, _, notes = read(path)
    assert numbers == [number for number in range(300) if number not in lost]
    assert f"{len(lost)} of its messages" in notes


@pytest.mark.parametrize("form", ["mcap zstd", "mcap bare", "bag none", "db3 plain"])
def test_a_bag_that_shrinks_or_vanishes(tmp_path, form):
    path = write(tmp_path, form, MESSAGES * 10)
    bag = Bag(path, print)
    records = bag.records(["/a"])
    next(records)
    os.truncate(path, 20_000)
    with pytest.raises(SourceError, match=r"dive\.\w+ shrank from [\d,]+ to 20,000 bytes") as raised:
        list(records)
    assert isinstance(raised.value, OSError)  # after which a run keeps its partial results
    path.unlink()
    with pytest.raises(SourceError, match="vanished while it was being read"):
        list(bag.records(["/a"]))


def test_a_zstd_bag_too_large_for_the_temporary_folder(tmp_path):
    bag = write_ros2(tmp_path / "bag", MCAP, rosbag2.CompressionMode.FILE)
    (scratch := tmp_path / "scratch").mkdir()
    code = "import sys, pathlib; from uw_perception.sources.bags import bag; bag.Bag(pathlib.Path(sys.argv[1]), print)"
    result = subprocess.run(
        [sys.executable, "-c", code, bag],
        env=os.environ | {"TMPDIR": str(scratch)},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10**6, 10**6)),
        capture_output=True,
        text=True,
        check=False,
    )
    last = result.stderr.splitlines()[-1]
    assert "SourceError" in last and f"{scratch} has too little space" in last and "Set TMPDIR" in last
    assert not list(scratch.iterdir())
