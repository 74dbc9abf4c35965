"""Train YOLOv8n with both trainers, from the same start, on the same data, settings and device.

    python -m benchmarks.training --device cuda --data DATASET --epochs 30
    python -m benchmarks.training --device cuda --data DATASET --batch 64 --workers 16 --compile
    python -m benchmarks.training --data DATASET --start yolov8n --epochs 30 --seed 1

DATASET is in YOLO's layout, with a data.yaml. Speed counts training steps only, from the second epoch on.
Both results are then scored by `uw-perception evaluate`.
"""

from __future__ import annotations

import argparse
import csv
import itertools
import json
import multiprocessing
import shutil
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks import peer
from benchmarks.timing import PROGRAM, timed
from uw_perception.sources.splits import find_splits

# Ultralytics' own choice for a run of ordinary length.
RECIPE = {"base": "stock", "optimizer": "adamw", "rate_per_class": True, "momentum": 0.9, "bias_warmup_rate": 0}


def _ultralytics(options: argparse.Namespace, folder: Path) -> None:
    from ultralytics import YOLO

    model, times = YOLO("yolov8n.yaml"), []
    if options.start != "random":
        model.load(folder / f"{options.start}.pt")
    for event in ("on_train_epoch_start", "on_train_epoch_end"):
        model.add_callback(event, lambda _: times.append(time.perf_counter()))
    settings = {name: getattr(options, name) for name in ("epochs", "batch", "workers", "device", "compile", "seed")}
    settings |= {
        "amp": options.device == "cuda" and "bf16",
        "close_mosaic": round(options.epochs / 10),
        "imgsz": options.image_size,
        "deterministic": False,  # its faster setting
    }
    model.train(data=folder / "data/data.yaml", project=folder, name="theirs", cache="ram", plots=False, **settings)
    (folder / "seconds.json").write_text(
        json.dumps([end - start for start, end in zip(times[::2], times[1::2], strict=False)])
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--data", type=Path, required=True)
    for name, default in {"epochs": 3, "batch": 16, "workers": 8, "image-size": 640, "seed": 0}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--start", choices=("random", "yolov8n"), default="random")
    parser.add_argument("--compile", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        peer.keep_offline(folder)
        data = shutil.copytree(options.data, folder / "data")
        if options.start != "random":
            peer.checkpoint(options.start, folder)
        theirs = multiprocessing.get_context("spawn").Process(target=_ultralytics, args=(options, folder))
        theirs.start()
        theirs.join()

        recipe = RECIPE | {name: getattr(options, name) for name in ("epochs", "batch", "image_size", "seed", "start")}
        (folder / "recipe.yaml").write_text(json.dumps(recipe | {"architecture": "yolov8n"}))
        words = ["--data", data, "--out", "ours", "--recipe", "recipe.yaml", "--device", options.device]
        timed([*PROGRAM, "train", *words, *["--compile"] * options.compile], folder)
        rows = csv.DictReader((folder / "ours/curves.csv").read_text().splitlines())
        our_seconds = [b - a for a, b in itertools.pairwise(float(row["step_seconds"]) for row in rows)]

        images = len(find_splits(data)["train"])
        results = {
            "Ultralytics": (json.loads((folder / "seconds.json").read_text())[1:], "theirs/weights/best.pt"),
            "uw_perception": (our_seconds, "ours/best.safetensors"),
        }
        for name, (seconds, weights) in results.items():
            timed([*PROGRAM, "evaluate", data, "--model", weights, "--out", "scores", "--precision", "fp32"], folder)
            metrics = json.loads((folder / "scores/metrics.json").read_text())
            scores = f"mAP50 {100 * metrics['map50']:.1f}, mAP50-95 {100 * metrics['map50_95']:.1f}"
            print(f"{name:<15}{images / statistics.median(seconds):9.1f} images/s   {scores}", flush=True)


if __name__ == "__main__":
    main()
