"""Time a frame in host memory to boxes in host memory, for uw_perception and Ultralytics, and compare the boxes.

    python -m benchmarks.detector --device cpu --images DIR

Each contestant has its own process, with its own defaults. They take turns in short rounds, so that they all meet the
same disturbances.
"""

from __future__ import annotations

import argparse
import itertools
import multiprocessing
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from benchmarks import peer
from uw_perception import Detections, Detector
from uw_perception.cli.arguments import frame_size
from uw_perception.core.detections import box_iou
from uw_perception.core.frames import Image
from uw_perception.inference.letterbox import Letterbox
from uw_perception.sources.any_source import open_source

OURS, DEFAULTS = "uw_perception", "Ultralytics, defaults"
TUNED = {"cpu": "Ultralytics, OpenVINO export", "cuda": "Ultralytics, fp16 compiled"}
MIN_AGREEMENT = 0.95


def _ultralytics(contestant: str, weights: Path, device: str, size_wh: tuple[int, int]) -> Callable[[Image], Any]:
    peer.keep_offline(weights.parent)
    warnings.simplefilter("ignore")
    from ultralytics import YOLO

    model, options = YOLO(weights), dict[str, Any](device=device, verbose=False)
    if contestant == TUNED["cpu"]:
        options["imgsz"] = Letterbox.fit(size_wh, 640).canvas_hw
        model = YOLO(peer.openvino_export(weights.stem, options["imgsz"], weights.parent), task="detect")
    elif contestant == TUNED["cuda"]:
        options |= {"half": True, "compile": "reduce-overhead"}
    return lambda image: model.predict(image, **options)[0].boxes.data.cpu().numpy()


def _serve(pipe: Connection, contestant: str, name: str, weights: Path, device: str, images: list[Image]) -> None:
    size_wh = images[0].shape[1], images[0].shape[0]
    detect: Callable[[Image], Any]
    if contestant == OURS:
        detect = detector = Detector.load(name, device=device)
        detector.prepare(size_wh)
    else:
        detect = _ultralytics(contestant, weights, device, size_wh)
    results: list[Any] = [detect(image) for image in images]
    if contestant != OURS:
        results = [Detections.of(rows[:, :4], rows[:, 5], (), rows[:, 4]) for rows in results]
    pipe.send((str(detector.backend) if contestant == OURS else "", results))
    while pipe.recv():
        seconds = []
        for image in images:
            started = time.perf_counter()
            detect(image)
            seconds.append(time.perf_counter() - started)
        pipe.send(seconds)


def agreement(first: list[Detections], second: list[Detections]) -> float:
    """Of either side's boxes that score over 0.4, the share that the other side has, in that class, at IoU 0.8."""
    hits: list[bool] = []
    for one, other in [*zip(first, second, strict=True), *zip(second, first, strict=True)]:
        one = one[one.scores > 0.4]
        hits += (box_iou(one.xyxy, other.xyxy) * (one.class_ids[:, None] == other.class_ids) > 0.8).any(1).tolist()
    return statistics.fmean(hits or [1])


def race(name: str, device: str, images: list[Image], rounds: int, folder: Path) -> bool:
    weights, context = peer.checkpoint(name, folder), multiprocessing.get_context("spawn")
    pipes, outcomes = {}, {}
    for contestant in (DEFAULTS, TUNED[device], OURS):
        pipes[contestant], far_end = context.Pipe()
        context.Process(target=_serve, args=(far_end, contestant, name, weights, device, images), daemon=True).start()
        far_end.close()
        outcomes[contestant] = pipes[contestant].recv()
    seconds: dict[str, list[float]] = {contestant: [] for contestant in pipes}
    for _, (contestant, pipe) in itertools.product(range(rounds), pipes.items()):
        pipe.send(True)
        seconds[contestant] += pipe.recv()
    medians = {contestant: statistics.median(times) * 1000 for contestant, times in seconds.items()}
    shares = {contestant: agreement(outcomes[DEFAULTS][1], boxes) for contestant, (_, boxes) in outcomes.items()}
    for contestant, pipe in pipes.items():
        pipe.send(False)
        label, ratio = f"{contestant} {outcomes[contestant][0]}", medians[contestant] / medians[OURS]
        print(
            f"{name:<13}{label:<40}{medians[contestant]:8.2f}{ratio:9.2f}×{shares[contestant]:12.1%}",
            flush=True,
        )
    return shares[OURS] >= MIN_AGREEMENT


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", choices=TUNED, default="cpu")
    parser.add_argument("--images", default="synthetic", help="any SOURCE; its first 16 frames are used")
    parser.add_argument("--frame-size", type=frame_size, default=(1920, 1080))
    parser.add_argument("--model", action="append")
    parser.add_argument("--rounds", type=int, default=8)
    options = parser.parse_args()
    frames = itertools.islice(open_source(options.images), 16)
    images = [np.asarray(cv2.resize(frame.load(None).pixels, options.frame_size), np.uint8) for frame in frames]
    print(f"{'model':<13}{'contestant':<40}{'ms':>8}{'of ours':>10}{'same boxes':>12}")
    with tempfile.TemporaryDirectory() as folder:
        peer.keep_offline(Path(folder))
        names = options.model or ["yolov8n", "dsw-yolov8n", "yolov8-mu"]
        agreed = [race(name, options.device, images, options.rounds, Path(folder)) for name in names]
    return 0 if all(agreed) else 1


if __name__ == "__main__":
    sys.exit(main())
