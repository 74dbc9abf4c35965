"""Every command that writes, against one table of ways to lose data."""

import contextlib
import io
import json
import logging
import os
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
from support import command, table, wait_until, write_yolo

from uw_perception import open_source
from uw_perception.cli.main import main
from uw_perception.core.errors import BackendError
from uw_perception.evaluation import evaluate
from uw_perception.inference.detector import Detector
from uw_perception.sources import stills
from uw_perception.sources.synthetic import SyntheticDive
from uw_perception.system.outputs import MANIFEST, Manifest

FRAMES = 24
QUICK = "--image-size 192 --confidence 0.05"


class Command(NamedTuple):
    """`words` read SOURCE and write OUT. `member` is one of the files of an output that is a folder."""

    words: str
    out: str
    member: str = ""
    replaces_unasked: bool = False


COMMANDS = {
    "detect-csv": Command(f"detect SOURCE {QUICK} --out OUT", "out.csv"),
    "detect-json": Command(f"detect SOURCE {QUICK} --out OUT", "out.json"),
    "detect-mcap": Command(f"detect SOURCE {QUICK} --out OUT", "out.mcap"),
    "detect-mp4": Command(f"detect SOURCE {QUICK} --out OUT", "out.mp4"),
    "detect-folder": Command(f"detect SOURCE {QUICK} --out OUT", "out", "shot000.jpg"),
    "survey": Command(f"survey SOURCE {QUICK} --out OUT", "out", "counts.csv"),
    "extract": Command(f"extract SOURCE {QUICK} --out OUT", "out", "annotations/instances_default.json"),
    "evaluate": Command("evaluate SOURCE --image-size 192 --out OUT", "out", "metrics.json", True),
    "make-bag": Command("make-bag SOURCE OUT", "out", "metadata.yaml"),
    "make-bag-mcap": Command("make-bag SOURCE OUT", "out.mcap"),
    "demo": Command(f"demo SOURCE {QUICK} --frames 4 --out OUT", "out", "demo_0000.jpg", True),
    "explain": Command("explain SOURCE/images/shot000.jpg --model TINY --layer 1 --out OUT", "out.jpg"),
    "export": Command("export --model TINY --frame-size 64x64 --out OUT", "out.onnx"),
    "train": Command("train --data SOURCE --model TINY --epochs 1 --batch 4 --out OUT", "out", "curves.csv"),
}
TINY = Path(__file__).parents[1] / "stored/version_1/best.safetensors"
ONE_PICTURE = ("explain", "export")


def each(*, without=(), folders=False):
    names = [name for name, one in COMMANDS.items() if name not in without and (one.member or not folders)]
    return pytest.mark.parametrize("name", names)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return write_yolo(tmp_path_factory.mktemp("data"), SyntheticDive(480, (192, 108)), range(0, 20 * FRAMES, 20))


@pytest.fixture(autouse=True)
def home(original, tmp_path, monkeypatch):
    shutil.copytree(original, tmp_path / "data")
    shutil.copy(TINY, tmp_path / "tiny.safetensors")
    monkeypatch.chdir(tmp_path)
    log = logging.getLogger("uw_perception")
    handlers, level = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}, log.level
    for name in ("handlers", "propagate"):
        monkeypatch.setattr(log, name, getattr(log, name))
    yield
    log.setLevel(level)
    for number, handler in handlers.items():
        signal.signal(number, handler)


def words(name, out=None, source="data"):
    line = COMMANDS[name].words.replace("OUT", out or COMMANDS[name].out)
    return line.replace("SOURCE", source).replace("TINY", "tiny.safetensors").split()


def run(name, *more, out=None, source="data"):
    """The exit status and the messages."""
    arguments = [*words(name, out, source), *(word for word in more if name != "train")]
    if name == "demo":  # it starts ROS, which a process can do only once
        pytest.importorskip("rclpy", reason="ROS is not installed")
        done = subprocess.run([sys.executable, "-m", "uw_perception", *arguments], capture_output=True, text=True)
        return done.returncode, done.stderr
    with contextlib.redirect_stderr(io.StringIO()) as messages:
        return main(arguments), messages.getvalue()


def snapshot(folder="."):
    return {str(path): path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}


def assert_refused(name, cause, *more, **places):
    before = snapshot()
    status, message = run(name, *more, **places)
    assert status == 2 and cause in message, message
    assert snapshot() == before


def result(name):
    return Path(COMMANDS[name].out, COMMANDS[name].member)


def link(kind, target, name):
    (os.symlink if kind == "symbolic" else os.link)(Path(target).absolute(), name)
    return name


@each(folders=True, without=["survey"])  # no source reads its files
@pytest.mark.parametrize("out", ["data/images", "link"])
def test_the_folder_of_the_inputs_is_no_output(name, out):
    link("symbolic", "data/images", "link")
    assert_refused(name, "", "--overwrite", out=out)


@pytest.mark.parametrize("kind", ["symbolic", "hard"])
@each(without=[name for name, one in COMMANDS.items() if one.member])
def test_no_link_lets_a_file_replace_an_input(name, kind):
    victim = "tiny.safetensors" if name == "export" else "data/images/shot000.jpg"
    assert_refused(name, "destroy the input", "--overwrite", out=link(kind, victim, COMMANDS[name].out))


@each(without=ONE_PICTURE)
def test_an_output_inside_its_source_is_refused_or_never_read(name):
    def read():
        assert run("evaluate", out="scores")[0] == 0
        return open_source("data").count, json.loads(Path("scores/metrics.json").read_text())["frames"]

    before = snapshot()
    status, message = run(name, out=f"data/images/{COMMANDS[name].out}")
    if COMMANDS[name].out.endswith(".mcap") or name == "extract":
        assert (status, snapshot()) == (2, before) and "read as input" in message
    else:
        assert status == 0, message
    assert read() == (FRAMES, FRAMES)


@pytest.mark.parametrize("source", ["out", "out/out.mcap", "data"])
@pytest.mark.parametrize("target", ["out/out.mcap", "out/detections.mcap"])
def test_nothing_is_written_into_a_bag(source, target):
    run("make-bag")
    assert_refused("detect-mcap", "input", "--overwrite", source=source, out=target)


def test_results_are_not_replaced_by_a_run_that_reads_them():
    run("detect-folder")
    assert_refused("detect-folder", "input", "--overwrite", source="out")


def test_labels_in_the_source_are_not_replaced():
    Path("data/labels.json").write_text('{"categories": [], "images": [], "annotations": [{"bbox": []}]}')
    assert_refused("detect-json", "destroy the input", "--overwrite", out="data/labels.json")


@each(folders=True)
def test_anothers_file_of_the_same_name_is_never_replaced(name):
    result(name).parent.mkdir(parents=True)
    result(name).write_text("precious")
    assert_refused(name, "not empty" if name == "train" else "is in the way", "--overwrite")


@each(without=["train"])
def test_earlier_results_are_replaced_when_asked_and_nothing_else_is_left(name):
    assert run(name)[0] == 0
    first = set(snapshot())
    if not COMMANDS[name].replaces_unasked:
        assert_refused(name, "--overwrite")
    written = result(name).stat().st_ino, result(name).stat().st_mtime_ns
    assert run(name, "--overwrite")[0] == 0
    assert (result(name).stat().st_ino, result(name).stat().st_mtime_ns) != written
    assert name == "demo" or set(snapshot()) == first
    assert not [path for path in snapshot() if "partial" in path or "/." in f"/{path}"]


@each(folders=True)
def test_results_that_were_edited_are_never_replaced(name):
    run(name)
    result(name).write_bytes(result(name).read_bytes() + b"\n")
    assert_refused(name, "never overwritten" if name == "train" else "has been changed", "--overwrite")


@each(folders=True, without=["survey", "train"])
def test_another_commands_results_are_never_replaced(name):
    run("survey")
    assert_refused(name, "another command's results", "--overwrite")


@pytest.mark.parametrize("name", ["detect-folder", "survey", "evaluate"])
def test_other_files_beside_the_results_stay(name):
    run(name)
    others = {"out/notes.txt": b"mine", "out/detections-3.json": b"mine"}
    for path, content in others.items():
        Path(path).write_bytes(content)
    assert run(name, "--overwrite")[0] == 0 and others.items() <= snapshot().items()


def test_results_that_are_no_longer_written_go_with_the_rest():
    run("evaluate", "--model", "yolov8n", "--model", "dsw-yolov8n")
    assert Path("out/detections-2.json").exists()
    run("evaluate")
    assert sorted(os.listdir("out")) == ["detections.json", "metrics.json", "report.html", MANIFEST]


def test_a_manifest_cannot_point_outside_its_folder():
    run("survey")
    os.symlink(Path("data").absolute(), "out/link")
    (listed := {"../data/classes.txt": 0, "link/classes.txt": 0}).update(Manifest.read(Path("out")).files)
    Manifest("survey", listed).write(Path("out"))
    assert run("survey", "--overwrite")[0] == 0 and Path("data/classes.txt").exists()


@each(without=["demo", "train"])
def test_a_full_disk_leaves_the_earlier_results_whole(name):
    run(name)
    before = snapshot()
    limit = max(len(content or "") for path, content in before.items() if path.startswith("out")) // 2
    done = subprocess.run(
        [sys.executable, "-B", "-m", "uw_perception", *words(name), "--overwrite"],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit)),
        capture_output=True,
        text=True,
    )
    assert done.returncode != 0 and "too large" in done.stderr, done.stderr
    assert snapshot() == before


def frames_in(name, place):
    """How many frames a command's results cover."""
    if name in ("detect-csv", "survey"):
        return len({row["frame"] for row in table(place / "detections.csv" if place.is_dir() else place)})
    if name in ("detect-json", "evaluate"):
        return len(json.loads((place / "detections.json" if place.is_dir() else place).read_text())["images"])
    return len(list(open_source(place)))


def partial_place(name):
    return Path("out/partial" if COMMANDS[name].member else COMMANDS[name].out.replace(".", ".partial."))


@pytest.fixture
def interrupt(monkeypatch):
    """Arrange a signal while the sixteenth picture is read."""

    def arrange(number):
        read = stills._read

        def interrupting(path):
            if path.name == "shot300.jpg":
                monkeypatch.setattr(stills, "_read", read)
                os.kill(os.getpid(), number)
            return read(path)

        monkeypatch.setattr(stills, "_read", interrupting)

    return arrange


@each(without=[*ONE_PICTURE, "demo", "train"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_leaves_its_work_marked_as_partial_beside_the_earlier_results(name, number, interrupt):
    run(name)
    before = snapshot()
    interrupt(number)
    status, message = run(name, "--overwrite")
    assert status == 130 and f"partial results are in {partial_place(name).absolute()}" in message
    assert 0 < frames_in(name, partial_place(name)) < FRAMES and before.items() <= snapshot().items()
    for report in Path("out/partial").glob("report.html"):
        assert "These results are partial" in report.read_text()
    assert run(name, "--overwrite")[0] == 0 and not Path("out/partial").exists()


@pytest.mark.parametrize("name", ["detect-csv", "survey", "extract"])
def test_a_device_that_fails_leaves_partial_results_too(name, monkeypatch):
    detect, calls = Detector.detect_shots, iter(range(2))

    def failing(self, *arguments):
        if next(calls, None) is None:
            raise BackendError("the device is faulty")
        return detect(self, *arguments)

    monkeypatch.setattr(Detector, "detect_shots", failing)
    status, message = run(name)
    assert status == 2 and "faulty" in message and 0 < frames_in(name, partial_place(name)) < FRAMES


@each(without=[*ONE_PICTURE, "demo", "train", "detect-json", "make-bag-mcap"])
def test_a_kill_leaves_nothing_hidden_or_in_the_way(name):
    os.mkfifo("data/images/shot999.jpg")  # reading it waits for ever
    shutil.copy("data/labels/shot000.txt", "data/labels/shot999.txt")
    with subprocess.Popen([sys.executable, "-m", "uw_perception", *words(name)]) as process:
        wait_until((partial_place(name) / MANIFEST if COMMANDS[name].member else partial_place(name)).exists)
        if COMMANDS[name].member:
            assert "Another run is writing" in command(*words(name), status=2)
        process.kill()
    assert not result(name).exists() and not [path for path in snapshot() if "/." in f"/{path}"]
    os.unlink("data/images/shot999.jpg")
    assert run(name)[0] == 0 and result(name).exists()


def test_an_evaluation_that_is_interrupted_in_its_second_model_keeps_the_first_whole():
    frames = iter(range(10 * FRAMES))

    def on_frame():
        if next(frames) == FRAMES + 5:
            signal.raise_signal(signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        evaluate("data", "out", models=["dsw-yolov8n", "yolov8n"], image_size=192, on_frame=on_frame)
    metrics = json.loads(Path("out/partial/metrics.json").read_text())
    assert [(model["name"], model["frames"]) for model in metrics["models"]] == [("dsw-yolov8n", FRAMES)]
    assert metrics["partial"] and signal.getsignal(signal.SIGINT) is signal.default_int_handler
