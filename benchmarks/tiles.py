"""Time and score tiles against SAHI's, with the same weights, on mosaics of labelled pictures.

    pip install --no-deps --target DIR sahi shapely fire
    PYTHONPATH=DIR python -m benchmarks.tiles --data DATASET

The time is from a picture in host memory to its boxes at confidence 0.25, and includes `auto`'s choosing. mAP is
COCO's, at confidence 0.001. At its fastest, SAHI gets an OpenVINO export or fp16 batches, the tiles that `auto` chose,
our overlap and plain NMS. Each contestant has its own process, and they take turns.
"""

from __future__ import annotations

import argparse
import importlib.util
import itertools
import logging
import multiprocessing
import statistics
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from benchmarks import peer
from uw_perception import Detections, Detector, FrameProcessor, open_source
from uw_perception.cli.arguments import frame_size
from uw_perception.core.defaults import CONFIDENCE, DEFAULT_MODEL, SCORING_CONFIDENCE
from uw_perception.core.frames import Image
from uw_perception.datasets.classes import ClassMatch
from uw_perception.datasets.discovery import open_ground_truth
from uw_perception.evaluation.coco_scorer import precision_table
from uw_perception.evaluation.metrics import mean_ap
from uw_perception.evaluation.runs import ScoredFrame
from uw_perception.inference.tiles.grid import OVERLAP, concatenated
from uw_perception.networks.model_file import open_model

OURS, FASTEST, USUAL = "uw_perception, --tiles auto", "SAHI, at its fastest", "SAHI, .pt and 640-pixel slices"
TIMED_PICTURES = 2

Detect = Callable[[Image, float, int | None], tuple[Detections, int | None]]  # with a confidence and a tile
_contestant: list[Detect] = []  # this process's


def mosaics(data: str, part_wh: tuple[int, int], grid: tuple[int, int], count: int) -> list[tuple[Image, Detections]]:
    """Pictures that are each made of columns × rows of a dataset's validation pictures, with their labels."""
    truth, (columns, rows) = open_ground_truth(open_source(data, preferred_split="valid")), grid
    labelled = [(frame, label) for frame, label in truth.frames() if label is not None]
    order, results = itertools.cycle(np.random.default_rng(0).permutation(len(labelled))), []
    for _ in range(count):
        image, boxes = np.empty((rows * part_wh[1], columns * part_wh[0], 3), np.uint8), []
        for top, left in itertools.product(range(0, image.shape[0], part_wh[1]), range(0, image.shape[1], part_wh[0])):
            frame, label = labelled[next(order)]
            pixels, size_wh = frame.load(None)
            image[top : top + part_wh[1], left : left + part_wh[0]] = cv2.resize(pixels, part_wh)
            objects = ClassMatch(truth.names).apply(label.fitted(size_wh, print).objects)
            xyxy = objects.xyxy * np.tile(np.divide(part_wh, size_wh), 2) + (left, top, left, top)
            boxes.append(replace(objects, xyxy=xyxy.astype(np.float32)))
        results.append((image, concatenated(boxes)))
    return results


def _ours(name: str, device: str, size_wh: tuple[int, int]) -> Detect:
    detector = Detector.load(name, device=device, max_detections=10**9)
    detector.prepare(size_wh)

    def detect(image: Image, confidence: float, _tile: int | None) -> tuple[Detections, int | None]:
        detector.set_thresholds(confidence=confidence)
        processor = FrameProcessor(detector, merge=False, tracking=False)
        return processor.process(image, 0), processor.tile

    return detect


def _sahi(name: str, device: str, weights: Path, *, fastest: bool) -> Detect:
    peer.keep_offline(weights.parent)
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    sahi, predict = importlib.import_module("sahi"), importlib.import_module("sahi.predict")
    ours, loading, slicing = open_model(name), dict[str, Any](), dict[str, Any]()
    if fastest:
        slicing = {"overlap_height_ratio": OVERLAP, "overlap_width_ratio": OVERLAP, "postprocess_type": "NMS"}
        if device == "cpu":
            weights = peer.openvino_export(name, (ours.image_size, ours.image_size), weights.parent)
        else:
            loading, slicing = {"half": True, "fuse": True}, slicing | {"batch_size": 16}
    model = sahi.AutoDetectionModel.from_pretrained(
        "ultralytics", model_path=str(weights), task="detect", device=device, image_size=ours.image_size, **loading
    )

    def detect(image: Image, confidence: float, tile: int | None) -> tuple[Detections, int | None]:
        side = (tile or max(image.shape)) if fastest else 640
        options = slicing | {"slice_height": side, "slice_width": side, "confidence_threshold": confidence}
        found = predict.get_sliced_prediction(image, model, verbose=0, **options).object_prediction_list
        found.sort(key=lambda one: -one.score.value)
        boxes, class_ids = [one.bbox.to_xyxy() for one in found], [one.category.id for one in found]
        return Detections.of(boxes, class_ids, ours.class_names, [one.score.value for one in found]), side

    return detect


def _start(contestant: str, name: str, device: str, weights: Path, size_wh: tuple[int, int]) -> None:
    is_ours = contestant == OURS
    _contestant.append(
        _ours(name, device, size_wh) if is_ours else _sahi(name, device, weights, fastest=contestant == FASTEST)
    )


def _detect(image: Image, confidence: float, tile: int | None) -> tuple[Detections, int | None, float]:
    started = time.perf_counter()
    return *_contestant[0](image, confidence, tile), time.perf_counter() - started


def _map(pictures: list[tuple[Image, Detections]], found: list[Detections]) -> str:
    frames = [
        ScoredFrame(
            index, "", 0, 0, (image.shape[1], image.shape[0]), truth, truth[:0], ClassMatch(truth.names).apply(boxes)
        )
        for index, ((image, truth), boxes) in enumerate(zip(pictures, found, strict=True))
    ]
    return "".join(f"{100 * value:10.1f}" for value in mean_ap(precision_table(frames)).values())


def race(pictures: list[tuple[Image, Detections]], name: str, device: str, rounds: int, folder: Path) -> None:
    weights, context = peer.checkpoint(name, folder), multiprocessing.get_context("spawn")
    size_wh = pictures[0][0].shape[1], pictures[0][0].shape[0]
    pools = {
        contestant: ProcessPoolExecutor(1, context, _start, (contestant, name, device, weights, size_wh))
        for contestant in (OURS, FASTEST, USUAL)
    }

    def run(contestant: str, number: int, confidence: float) -> tuple[Detections, int | None, float]:
        image = pictures[number][0]
        pixels = image if contestant == OURS else np.ascontiguousarray(image[..., ::-1])  # SAHI takes RGB
        return pools[contestant].submit(_detect, pixels, confidence, tiles[number]).result()

    tiles: list[int | None] = [None] * len(pictures)
    scores, seconds = {}, {contestant: list[float]() for contestant in pools}
    for contestant in pools:
        results = [run(contestant, number, SCORING_CONFIDENCE) for number in range(len(pictures))]
        scores[contestant] = _map(pictures, [found for found, _, _ in results])
        if contestant == OURS:
            tiles = [tile for _, tile, _ in results]
    for _, number, contestant in itertools.product(range(rounds), range(len(pictures))[:TIMED_PICTURES], pools):
        seconds[contestant].append(run(contestant, number, CONFIDENCE)[2])
    animals = sum(len(truth) for _, truth in pictures)
    print(f"{len(pictures)} mosaics of {size_wh[0]}×{size_wh[1]} with {animals} animals. auto chose the tiles {tiles}.")
    print(f"{'contestant':<32}{'ms':>8}{'of ours':>10}{'mAP50':>10}{'mAP50-95':>10}")
    for contestant, pool in pools.items():
        pool.shutdown()
        median, ours = statistics.median(seconds[contestant]), statistics.median(seconds[OURS])
        print(f"{contestant:<32}{1000 * median:8.0f}{median / ours:9.2f}×{scores[contestant]}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", required=True)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--part-size", type=frame_size, default=(640, 360), help="of each picture in a mosaic")
    parser.add_argument("--columns", type=int, default=6)
    parser.add_argument("--rows", type=int, default=9)
    parser.add_argument("--pictures", type=int, default=4)
    parser.add_argument("--rounds", type=int, default=2)
    options = parser.parse_args()
    if not importlib.util.find_spec("sahi"):
        sys.exit("sahi is not installed. See --help.")
    pictures = mosaics(options.data, options.part_size, (options.columns, options.rows), options.pictures)
    with tempfile.TemporaryDirectory() as folder:
        peer.keep_offline(Path(folder))
        race(pictures, options.model, options.device, options.rounds, Path(folder))


if __name__ == "__main__":
    main()
