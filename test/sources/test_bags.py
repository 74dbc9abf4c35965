import hashlib
import shutil
import sqlite3
import subprocess
import sys

import numpy as np
import pytest
from bag_files import COUNT, MCAP, SQLITE, write_ros1, write_ros2
from rosbags import rosbag1, rosbag2
from support import picture

from uw_perception.core.errors import SourceError
from uw_perception.messages.images import image_message
from uw_perception.messages.layouts import make_header, serialize
from uw_perception.sources.any_source import open_source
from uw_perception.sources.bags.bag import Bag
from uw_perception.sources.source import usable_frames


def read(path, **options):
    """How many frames there are, each checked against what was written, and the notes."""
    source, count = open_source(path, **options), 0
    for count, (frame, (pixels, _)) in enumerate(usable_frames(source, lambda frame: frame.load(None)), 1):
        assert frame.stamp_ns == count - 1
        np.testing.assert_array_equal(pixels, picture(frame.stamp_ns))
    return count, " ".join(source.notes)


def digests(folder):
    return {file: hashlib.sha256(file.read_bytes()).digest() for file in folder.rglob("*") if file.is_file()}


@pytest.mark.parametrize("compression", [None, rosbag2.CompressionMode.FILE, rosbag2.CompressionMode.MESSAGE])
@pytest.mark.parametrize("storage", [SQLITE, MCAP])
def test_ros2_forms(tmp_path, storage, compression):
    bag = write_ros2(tmp_path / "bag", storage, compression).rename(tmp_path / "my dive #1")
    assert read(bag) == read(bag / "metadata.yaml") == (COUNT, "")
    (bag / "metadata.yaml").unlink()
    assert read(bag) == read(next(bag.iterdir())) == (COUNT, "")


def test_compressed_mcap_chunks(tmp_path):
    assert read(write_ros2(tmp_path / "bag", MCAP, rosbag2.CompressionMode.STORAGE)) == (COUNT, "")


def test_split_files_are_read_in_numeric_order(tmp_path):
    (tmp_path / "split").mkdir()
    for part in range(12):
        file = next(write_ros2(tmp_path / str(part), indices=[part]).glob("*.mcap"))
        file.rename(tmp_path / f"split/dive_{part}.mcap")
    assert read(tmp_path / "split") == (12, "")
    shutil.copy(tmp_path / "split/dive_0.mcap", tmp_path / "split/other.mcap")
    with pytest.raises(SourceError, match="several bags"):
        open_source(tmp_path / "split")


@pytest.mark.parametrize("form", ["mcap", "db3", "zstd", "ros1", "ros1 lz4", "ros1 bz2"])
def test_a_file_cut_short_is_read_up_to_the_damage_and_left_alone(tmp_path, form):
    if form.startswith("ros1"):
        file = write_ros1(tmp_path / "a.bag", form[5:] and rosbag1.Writer.CompressionFormat[form[5:].upper()])
    else:
        bag = write_ros2(
            tmp_path / "bag",
            SQLITE if form == "db3" else MCAP,
            rosbag2.CompressionMode.FILE if form == "zstd" else None,
        )
        file = next(bag.glob(f"*.{form}"))
    assert read(file) == (COUNT, "")
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 2 // 3])
    before = digests(tmp_path)
    count, notes = read(file)
    assert COUNT // 3 < count < COUNT and "cut short" in notes
    assert digests(tmp_path) == before


def test_a_write_ahead_log_left_by_a_power_cut_is_read(tmp_path):
    file = next(write_ros2(tmp_path / "bag", SQLITE, indices=[0]).glob("*.db3"))
    recorder = sqlite3.connect(file)
    recorder.execute("PRAGMA journal_mode=WAL")
    with recorder:
        data = serialize(image_message(picture(1), make_header(1, "eye")))
        recorder.execute("INSERT INTO messages (topic_id, timestamp, data) VALUES (1, 1001, ?)", [data])
    snapshot = shutil.copytree(tmp_path / "bag", tmp_path / "snapshot")
    recorder.close()
    before = digests(snapshot)
    count, notes = read(snapshot)
    assert count == 2 and "never closed" in notes and digests(snapshot) == before


def test_topics_are_listed_when_the_choice_is_open(tmp_path):
    bag = write_ros2(tmp_path / "bag", topics=["/a/image", "/b/image", "/a/detections/image"], indices=[0])
    with pytest.raises(SourceError, match=r"several image topics: /a/image, /b/image\. Choose one with --topic"):
        open_source(bag)
    with pytest.raises(SourceError, match=r"(?s)no image topic /c.*/b/image \(sensor_msgs"):
        open_source(bag, topic="/c")
    assert read(bag, topic="b/image") == (1, "")


@pytest.mark.parametrize("name", ["a.mcap", "a.db3", "a.bag"])
@pytest.mark.parametrize("content", [b"", b"not a bag" * 200])
def test_files_that_are_no_bags(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(SourceError, match="no readable topics"):
        open_source(tmp_path / name)


def test_bags_written_by_ros_itself(data):
    for folder in (data / "bags/rosbag2").glob("*/"):
        if folder.is_dir():
            notes = []
            bag = Bag(folder, notes.append)
            assert (
                len(list(bag.records(bag.topics))) == sum(topic.count for topic in bag.topics.values()) > 0
                and not notes
            )
            with pytest.raises(SourceError, match=r"no image topic\. Its topics are"):
                open_source(folder)
    assert len([frame.load(None) for frame in open_source(data / "bags/images.bag")]) == 3


def test_ros1_bags_from_real_cameras(data):
    outcomes = []
    for file in (data / "bags/ros1-spot").glob("*.bag"):
        for topic in Bag(file, print).topics:
            source = open_source(file, topic=topic)
            try:
                (_, (pixels, _)), *_ = usable_frames(source, lambda frame: frame.load(None))
                outcomes.append(pixels.std() > 5)
            except SourceError as error:
                outcomes.append("depth" in str(error) and "depth" in topic)
    assert len(outcomes) > 5 and all(outcomes)


def test_frames_are_streamed(tmp_path):
    bag = write_ros2(tmp_path / "bag", indices=[0] * 1500)  # 180 MB
    code = (
        "import sys, tracemalloc\n"
        "from uw_perception.sources import any_source, source as sources\n"
        "source = any_source.open_source(sys.argv[1])\n"
        "tracemalloc.start()\n"
        "count = sum(1 for _ in sources.usable_frames(source, lambda frame: frame.load(None)))\n"
        "print(count, tracemalloc.get_traced_memory()[1] < 30e6)"
    )
    assert subprocess.check_output([sys.executable, "-c", code, bag], text=True) == "1500 True\n"
