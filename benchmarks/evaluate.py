"""Time `uw-perception evaluate` against `yolo val`: whole commands, with the same weights on the same device.

    python -m benchmarks.evaluate --device cpu --data DATASET

DATASET is in YOLO's layout, with a data.yaml. Each command is timed on its second run, with its caches warm.
"""

from __future__ import annotations

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks import peer
from benchmarks.timing import PROGRAM, timed
from uw_perception.core.defaults import DEFAULT_MODEL


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        peer.keep_offline(folder)
        data = shutil.copytree(options.data, folder / "data")  # Ultralytics writes a cache beside the labels
        weights = peer.checkpoint(options.model, folder)
        ours = [*PROGRAM, "evaluate", data, "--out", "out"]
        ours += ["--model", options.model, "--device", options.device]
        theirs: list[object] = [sys.executable, "-c", "from ultralytics.cfg import entrypoint; entrypoint()", "val"]
        theirs += [f"model={weights}", f"data={data / 'data.yaml'}", f"device={options.device}", f"project={folder}"]
        _, _, (our_seconds, _), (their_seconds, log) = (timed(command, folder) for command in (ours, theirs) * 2)
        metrics = json.loads((folder / "out/metrics.json").read_text())
    their_map50 = next(float(line.split()[-2]) for line in log.splitlines() if line.split()[:1] == ["all"])
    for name, seconds, map50 in [
        ("yolo val", their_seconds, their_map50),
        ("uw-perception", our_seconds, metrics["map50"]),
    ]:
        print(
            f"{name:<15}{seconds:7.1f} s{metrics['frames'] / seconds:8.1f} frames/s   "
            f"mAP50 {100 * map50:.1f} by its own scorer"
        )
    print(f"{their_seconds / our_seconds:.1f} times as fast")


if __name__ == "__main__":
    main()
