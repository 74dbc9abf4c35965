"""Time the Python API, the node and every command on small and large inputs, to find what is out of proportion.

python -m benchmarks.sweep [api] [node] [start] [commands]
"""

from __future__ import annotations

import argparse
import itertools
import os
import shutil
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.scenes import SCENES, scene, write_dataset, write_video
from benchmarks.timing import PROGRAM, timed
from uw_perception import Detector
from uw_perception.networks.model_file import shipped_models
from uw_perception.sources.camera_messages import camera_message

DATASETS = {"one": ("1080p", 1), "many": ("320×240", 10_000), "4k": ("4K", 100), "crowd": ("1080p, 300 animals", 100)}
VIDEOS = {"4k.mp4": ("4K", 300), "crowd.mp4": ("1080p, 300 animals", 300), "empty.mp4": ("1080p, empty water", 300)}
COMMANDS = [
    "--help",
    "doctor",
    "export",
    "export --out out.onnx",
    "explain one/0.jpg --out out.jpg",
    "demo --frames 1 --out out",
    *(f"detect {name} --out out.csv" for name in (*DATASETS, *VIDEOS)),
    *(f"detect {name} --out out{end}" for name in ("4k.mp4", "crowd.mp4") for end in (".mp4", ".mcap")),
    *(f"evaluate {name} --out out" for name in DATASETS),
    *(f"make-bag {name} out" for name in ("one", "many")),
    *(f"{command} {name} --out out" for command in ("survey", "extract") for name in ("one", *VIDEOS)),
    "train --data crowd --epochs 1 --out out",
]


def _row(title: str, cells: list[str]) -> None:
    print(f"{title:<44}" + "".join(f"{cell:>24}" for cell in cells), flush=True)


def api(options: argparse.Namespace) -> None:
    _row("Detector, median ms (boxes)", options.model)
    detectors = [Detector.load(name, device=options.device) for name in options.model]
    for name, (size_wh, _) in SCENES.items():
        images, cells = [frame.load(None).pixels for frame in scene(name, 8)], []
        for detector in detectors:
            detector.prepare(size_wh)
            seconds = []
            for image in images * 12:
                started = time.perf_counter()
                found = detector(image)
                seconds.append(time.perf_counter() - started)
            cells.append(f"{1000 * statistics.median(seconds):.1f} ({len(found)})")
        _row(name, cells)


def node(options: argparse.Namespace) -> None:
    from benchmarks.dds import Camera, as_messages, our_node, play, spinning_node

    _row("Node, raw frames, median ms from the stamp", options.model)
    cells: dict[str, list[str]] = {name: [] for name in SCENES}
    frames = {name: as_messages([frame.load(None).pixels for frame in scene(name, 8)], jpeg=False) for name in SCENES}
    with spinning_node() as ros:
        for number, model in enumerate(options.model):
            camera = Camera(ros, f"sweep{number}", frames["1080p"])
            with our_node(image_topics=camera.topic, model=model, device=options.device):
                for name in SCENES:
                    camera.restart(frames[name])
                    camera.warm_up()
                    play([camera], 15, 60)
                    cells[name].append(f"{statistics.median(camera.latencies):.1f}")
    for name, row in cells.items():
        _row(name, row)


def start(options: argparse.Namespace) -> None:
    """From nothing running to the first result. Cold means an empty cache."""
    from uw_perception.ros.tools.harness import node_harness

    _row("Start, seconds: cold / warm", options.model)
    message, _ = camera_message(next(iter(scene("1080p", 1))), compressed=False)
    cells: dict[str, list[str]] = {"detect, one image": [], "node, first detections": []}
    with tempfile.TemporaryDirectory() as folder:
        write_dataset("1080p", 1, Path(folder, "one"))

        def detect(model: str) -> float:
            words = ["detect", "one", "--out", "out.csv", "--overwrite", "--model", model, "--device", options.device]
            return timed([*PROGRAM, *words], Path(folder))[0]

        def first_detections(model: str) -> float:
            started = time.perf_counter()
            with node_harness({"model": model, "device": options.device}, compressed=False) as harness:
                while not harness.replies:
                    harness.wait_for(harness.send(message), 1 / 30)
                return time.perf_counter() - started

        for model, (row, measure) in itertools.product(
            options.model, zip(cells.values(), (detect, first_detections), strict=True)
        ):
            os.environ["UW_PERCEPTION_CACHE"] = tempfile.mkdtemp(dir=folder)
            cold = measure(model)
            row.append(f"{cold:.1f} / {statistics.median(measure(model) for _ in range(3)):.2f}")
        del os.environ["UW_PERCEPTION_CACHE"]
    for name, row in cells.items():
        _row(name, row)


def commands(options: argparse.Namespace) -> None:
    _row("Whole commands, warm, seconds", options.model)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name, (content, count) in DATASETS.items():
            write_dataset(content, count, folder / name)
        for name, (content, count) in VIDEOS.items():
            write_video(scene(content, count), folder / name)
        for model, (size_wh, _) in itertools.product(options.model, SCENES.values()):
            Detector.load(model, device=options.device).prepare(size_wh)
        for command in COMMANDS:
            cells = []
            for model in options.model:
                words = command.split()
                words += ["--model", model] * (words[0] not in ("--help", "make-bag"))
                words += ["--device", options.device] * (words[0] not in ("--help", "make-bag", "explain"))
                cells.append(f"{timed([*PROGRAM, *words], folder)[0]:.2f}")
                for output in folder.glob("out*"):
                    (shutil.rmtree if output.is_dir() else os.unlink)(output)
            _row(command, cells)


def main() -> None:
    parts = {part.__name__: part for part in (api, node, commands, start)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--model", nargs="+", default=list(shipped_models()))
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    options = parser.parse_args()
    for name in options.parts:
        parts[name](options)


if __name__ == "__main__":
    main()
