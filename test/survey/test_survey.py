import collections
import csv
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest
from support import CLASSES, command, frame, picture, table, write_frames

from uw_perception import Detections, Detector, __version__
from uw_perception.core.frames import Picture
from uw_perception.networks.model_file import open_model
from uw_perception.networks.network import load_network, save_network
from uw_perception.outputs.viame import frame_numbers
from uw_perception.pipeline.merge import distinct
from uw_perception.sources.synthetic import SyntheticDive
from uw_perception.survey import survey
from uw_perception.survey.counting import Census
from uw_perception.tracking.tracker import Tracker


def test_flickers_and_double_boxes_are_not_individuals(tmp_path):
    tracker = Tracker()
    census, water = Census(("a", "b"), 5, tmp_path, tracker.live_ids), Picture.of(picture(0))
    for index in range(120):
        rows = [([0, 0, 30, 30], int(index < 3), 0.9), ([1, 0, 30, 30], 1, 0.4), ([0, 100, 30, 130], 0, 0.3)]
        rows += [([100, 0, 130, 30], 0, 0.8)] * (10 <= index < 15) + [([100, 100, 130, 130], 0, 0.9)] * (
            12 <= index < 16
        )
        boxes, class_ids, scores = zip(*rows, strict=True)
        found = Detections.of(boxes, class_ids, "ab", scores)
        census.add(frame(index), water, tracker.update(found[distinct(found)], frame(index).stamp_ns))
    (a, b), _, in_view = census.counts()
    assert (a.individuals, a.max_n, a.moment.index, b.individuals, b.max_n, census.flickers) == (2, 2, 10, 0, 0, 2)
    assert in_view[:, 0].sum() == 125


def test_a_survey_of_the_synthetic_dive(dive_bag, transect, tmp_path):
    names = ("=cmd|' /c calc'!A0", "<script>alert(1)</script>", *CLASSES[2:])
    network = load_network(open_model("dsw-yolov8n"))
    network.class_names = names
    save_network(network, tmp_path / "model.safetensors", image_size=640, provenance={})
    command(
        "survey", dive_bag, "--model", tmp_path / "model.safetensors", "--backend", "torch", "--out", tmp_path / "out"
    )
    truths = [transect.truth(index) for index in range(150)]
    animals = {pair for truth in truths for pair in zip(truth.ids, truth.class_ids.tolist(), strict=True)}
    counts, viame = (
        table(tmp_path / "out/counts.csv"),
        list(csv.reader((tmp_path / "out/viame.csv").read_text().splitlines()[2:])),
    )
    assert [row["class"] for row in counts] == ["'" + names[0], *names[1:]]
    for class_id, row in enumerate(counts):
        assert int(row["individuals"]) == pytest.approx(sum(kind == class_id for _, kind in animals), abs=2)
        assert int(row["max_n"]) == pytest.approx(max((truth.class_ids == class_id).sum() for truth in truths), abs=1)
        own = [line for line in viame if line[9] == row["class"]]
        assert len({line[0] for line in own}) == int(row["individuals"])
        assert sum(line[2] == row["max_n_frame"] for line in own) == int(row["max_n"])
        assert float(row["max_n_seconds"]) == pytest.approx(int(row["max_n_frame"]) / 30, abs=1e-3)
    assert {(len(line), line[8]) for line in viame} == {(11, "-1")} and viame[0][1:3] == ["00:00:00.000", "0"]
    assert float(tracks_in(tmp_path / "out/viame.csv")[0]["fps"]) == 30
    latitudes = {int(row["frame"]): row["latitude"] for row in table(tmp_path / "out/detections.csv")}
    assert (float(latitudes[20]), float(latitudes[60]), latitudes[120]) == (
        pytest.approx(39.00002, abs=1e-9),
        pytest.approx(39.00003, abs=1e-9),
        "",
    )
    page = (tmp_path / "out/report.html").read_text()
    assert "<script" not in page and page.count("<img") == 1 + 4 + sum(int(row["individuals"]) for row in counts)


def test_a_crowd_is_counted_whole(tmp_path):
    crowd = SyntheticDive(1, (1280, 1280), spacing=50, occupied=1, smallest=0.73)
    result = survey(crowd, tmp_path, detector=Detector.load(image_size=1280), min_frames=1)
    truth = collections.Counter(crowd.truth(0).labels)
    assert len(table(tmp_path / "detections.csv")) > 500 and not result.notes
    for name in ("echinus", "starfish"):
        assert result.counts[name].max_n == pytest.approx(truth[name], rel=0.05)


def test_what_happens_while_frames_are_fetched_again_is_in_the_notes(dive, tmp_path):
    folder = write_frames(tmp_path / "frames", dive, 1)
    result = survey(folder, tmp_path / "out", min_frames=1, on_frame=(folder / "shot0.png").unlink)
    assert any(count.max_n for count in result.counts.values())
    assert "shot0.png cannot be read" in result.notes[-1] and "shot0.png cannot be read" in result.report.read_text()


def tracks_in(path):
    """The metadata row, and the rows of boxes."""
    _, metadata, *rows = csv.reader(path.read_text().splitlines())
    assert metadata[0] == "# metadata" and metadata[-1] == f"exported_by: uw_perception {__version__}"
    return dict(field.split(": ") for field in metadata[1:]), rows


def write_dive(path, dive, rate, ticks):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate, options={"preset": "ultrafast", "crf": "15"})
        stream.codec_context.width, stream.codec_context.height = 640, 360
        for index, tick in enumerate(ticks):
            image = av.VideoFrame.from_ndarray(dive.image(index), "bgr24")
            image.pts, image.time_base = tick, 1 / Fraction(rate)
            container.mux(stream.encode(image))
        container.mux(stream.encode())
    return path


@pytest.mark.parametrize(
    ("name", "rate", "ticks", "fps", "numbers"),
    [
        ("ntsc.mp4", Fraction(30000, 1001), range(8), 30000 / 1001, range(8)),
        ("milliseconds.mkv", 30, range(8), 30, range(8)),
        ("dropped.mkv", 30, [0, 1, 2, 5, 6, 7, 11, 12], 30, [0, 1, 2, 5, 6, 7, 11, 12]),
        ("time_lapse.mp4", Fraction(2, 5), range(4), 1, [0, 3, 5, 8]),
        ("varying.mp4", 30, [0, 1, 2, 3, 7, 11, 14, 15], 15, [0, 1, 2, 4, 6, 7, 8]),
    ],
)
def test_viame_numbers_frames_by_their_time(name, rate, ticks, fps, numbers, dive, detector, tmp_path):
    survey(write_dive(tmp_path / name, dive, rate, ticks), tmp_path / "out", detector=detector, min_frames=1)
    metadata, rows = tracks_in(tmp_path / "out/viame.csv")
    assert (float(metadata["fps"]), sorted({int(row[2]) for row in rows})) == (fps, list(numbers))
    assert len({(row[0], row[2]) for row in rows}) == len(rows)
    best = collections.defaultdict(float)
    for row in table(tmp_path / "out/detections.csv"):
        if row["individual"]:
            best[row["individual"]] = max(best[row["individual"]], float(row["score"]))
    assert {(row[0], float(row[10])) for row in rows} == set(best.items())
    assert any(row[7] != row[10] for row in rows)


def test_viame_gives_a_camera_its_rate_through_jitter_and_drops(dive):
    indices = np.r_[:100, 130:300]
    times = 10**18 + indices * 10**8 + np.random.default_rng(0).integers(-(10**7), 10**7, len(indices))
    fps, numbers = frame_numbers(dive, times)
    assert (fps, numbers.tolist()) == (pytest.approx(10, abs=0.01), indices.tolist())
    assert frame_numbers(dive, times[:1])[1].tolist() == [0]


def test_viame_names_still_images_and_gives_no_rate(dive, detector, tmp_path):
    survey(write_frames(tmp_path / "frames", dive, 2), tmp_path / "out", detector=detector, min_frames=1)
    metadata, rows = tracks_in(tmp_path / "out/viame.csv")
    assert "fps" not in metadata and {tuple(row[1:3]) for row in rows} == {("shot0.png", "0"), ("shot1.png", "1")}


def test_empty_water(tmp_path):
    cv2.imwrite(str(tmp_path / "black.png"), np.zeros((360, 640, 3), np.uint8))
    command("survey", tmp_path / "black.png", "--out", tmp_path / "out")
    assert {row["individuals"] for row in table(tmp_path / "out/counts.csv")} == {"0"}
    assert "wrote 1 frame" in command("extract", tmp_path / "black.png", "--out", tmp_path / "picked")


def test_the_function_returns_what_it_writes(tmp_path):
    dive = SyntheticDive(12, (640, 360))
    result = survey(dive, tmp_path)
    rows = {row["class"]: (int(row["individuals"]), int(row["max_n"])) for row in table(tmp_path / "counts.csv")}
    assert {name: (count.individuals, count.max_n) for name, count in result.counts.items()} == rows
    assert (result.frames, result.report.is_file()) == (12, True)
    assert {name for name, count in result.counts.items() if count.max_n} == set(dive.truth(6).labels)
