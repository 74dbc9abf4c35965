"""What is read of a folder, and what is said of the rest."""

import shutil

import cv2
import pytest
from bag_files import write_mcap, write_ros2
from support import picture

from uw_perception.core.errors import SourceError
from uw_perception.sources.any_source import open_source
from uw_perception.sources.bags.bag import Bag
from uw_perception.system.outputs import Manifest

DAY = 86_400


def write_parts(folder, names, seconds_apart):
    for number, name in enumerate(names):
        start = number * seconds_apart * 10**9
        write_mcap(folder / f"{name}.mcap", [("/a", start + tick * 10**8, [number]) for tick in range(10)])


def fill(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(cv2.imencode(".jpg", picture(0))[1].tobytes())


@pytest.mark.parametrize(
    ("names", "absent"),
    [
        (["dive_0", "dive_1"], ""),
        (["rosbag2_2024_05_01-12_00_00_0", "rosbag2_2024_05_01-12_00_00_1"], ""),
        (["2024-05-01-12-00-00_0", "2024-05-01-12-00-01_1"], ""),
        (["rov_2024-05-01-12-00-00_0", "rov_2024-05-01-12-00-01_1"], ""),
        (["0_dive_2026_05_01-12_00_00", "1_dive_2026_05_01-12_00_01"], ""),
        (["dive_0", "dive_2"], "1"),
        (["dive_9", "dive_10"], "0, 1, 2, 3 and 5 more"),
    ],
)
def test_the_parts_of_a_split_bag_are_joined(tmp_path, names, absent):
    write_parts(tmp_path, names, 1)
    notes = []
    assert b"".join(record.data for record in Bag(tmp_path, notes.append).records(["/a"])) == bytes(10) + b"\1" * 10
    assert notes == [f"{tmp_path.name} is a split bag that lacks the parts numbered {absent}."] * bool(absent)


@pytest.mark.parametrize(
    ("names", "seconds_apart"),
    [
        (["dive_2024-05-01", "dive_2024-09-17"], 1),
        (["dive_20240501", "dive_20240917"], 1),
        (["recorder_20240501_120000", "recorder_20240501_130000"], 1),
        (["rov_2024-05-01-12-00-00_0", "rov_2024-05-01-13-00-00_0"], 1),
        (["dive1", "dive2"], 1),
        (["dive_2024_05_11", "dive_2024_05_12"], DAY),
        (["dive_1", "dive_2"], 600),
        (["dive_1", "dive_2"], 0),
        (["dive_0", "dive_1"], DAY),
    ],
)
def test_separate_recordings_are_not(tmp_path, names, seconds_apart):
    write_parts(tmp_path, names, seconds_apart)
    with pytest.raises(SourceError, match=rf"several bags \({names[0]}.mcap, {names[1]}.mcap\).*Give one"):
        open_source(tmp_path)


def test_only_what_the_metadata_lists_is_read(tmp_path):
    bag = write_ros2(tmp_path / "dive", indices=range(3))
    (file,) = bag.glob("*.mcap")
    shutil.copy(file, bag / "dive_1.mcap")
    source = open_source(bag)
    assert len(list(source)) == 3
    assert "dive's metadata.yaml does not list dive_1.mcap, so that was not read." in source.notes
    (bag / "dive_1.mcap").unlink()
    file.rename(bag / "renamed.mcap")
    assert len(list(open_source(bag))) == 3


def test_a_listed_file_that_is_missing_is_named(tmp_path):
    write_parts(tmp_path, ["b", "a"], DAY)
    listing = "rosbag2_bagfile_information: {relative_file_paths: [dive/b.mcap, dive/c.mcap, dive/a.mcap]}"
    (tmp_path / "metadata.yaml").write_text(listing)
    notes = []
    assert b"".join(record.data for record in Bag(tmp_path, notes.append).records(["/a"])) == bytes(10) + b"\1" * 10
    assert notes == [f"{tmp_path.name} has 2 of the 3 files that its metadata.yaml lists. It lacks c.mcap."]


def test_other_footage_is_named_in_one_note(tmp_path):
    fill(tmp_path, "a.jpg", "GX01.MP4", "day2/dive.mcap", "b.jxl", "thumbs/a.jpg", *(f"{n}.ORF" for n in range(12)))
    source = open_source(tmp_path)
    assert [frame.name for frame in source] == ["a.jpg"]
    assert source.notes == [
        f"Only the pictures of {tmp_path.name} were read. Passed over: bags (day2/dive.mcap); "
        "camera RAW files (0.ORF, 1.ORF, 2.ORF, 3.ORF and 8 more); files of other kinds (b.jxl); "
        "thumbnail or unreadable folders (thumbs); videos (GX01.MP4)."
    ]


def test_labels_sidecars_litter_and_results_make_no_noise(tmp_path):
    fill(tmp_path, "a.jpg", "a.txt", "a.xmp", "a.AAE", "GX01.THM", "GX01.LRV", "README", "Thumbs.db", "._a.jpg")
    fill(tmp_path, "@eaDir/a.jpg/SYNOPHOTO_THUMB_M.jpg", ".thumbnails/a.png", "$RECYCLE.BIN/b.jpg", "#recycle/c.mp4")
    fill(tmp_path, "out/a.jpg", "out/annotated.mp4")
    Manifest("survey", {"a.jpg": 0, "annotated.mp4": 0}).write(tmp_path / "out")
    source = open_source(tmp_path)
    assert [frame.name for frame in source] == ["a.jpg"] and not source.notes


def test_a_dataset_file_chooses_its_pictures_and_names_other_footage_among_them(tmp_path):
    fill(tmp_path, "val/a.jpg", "val/clip.mov", "runs/plot.jpg")
    (tmp_path / "data.yaml").write_text("val: val\nnames: [fish]")
    assert open_source(tmp_path / "data.yaml").notes[0].endswith("Passed over: videos (val/clip.mov).")
    assert open_source(tmp_path).notes[0].endswith("Passed over: pictures (runs/plot.jpg); videos (val/clip.mov).")


def test_a_bag_beside_pictures_and_videos(tmp_path):
    bag = write_ros2(tmp_path / "dive", indices=[0])
    fill(bag, "a.jpg", "b.mkv")
    assert open_source(bag).notes == ["Only the bag in dive was read. Passed over: pictures (a.jpg); videos (b.mkv)."]
    next(bag.glob("*.mcap")).write_bytes(b"")
    with pytest.raises(SourceError, match=r"(?s)no readable topics.*passed over: pictures \(a.jpg\)"):
        open_source(bag)


def test_a_folder_of_recordings_lists_them(tmp_path):
    fill(tmp_path, "one/one_0.db3", "two.mp4")
    with pytest.raises(SourceError, match=r"only bags \(one/one_0.db3\); videos \(two.mp4\)\. Give one"):
        open_source(tmp_path)
