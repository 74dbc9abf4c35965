"""Time `survey` and `extract` against `detect` on one synthetic video, and compare the counts with its truth.

python -m benchmarks.survey
"""

from __future__ import annotations

import argparse
import csv
import tempfile
from pathlib import Path

from benchmarks.scenes import write_video
from benchmarks.timing import PROGRAM, timed
from uw_perception.sources.synthetic import SyntheticDive


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--frames", type=int, default=1500)
    frames = parser.parse_args().frames
    dive = SyntheticDive(frames, seed=11)
    truths = [dive.truth(index) for index in range(frames)]
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_video(dive, folder / "dive.mp4")
        timed([*PROGRAM, "export", "--frame-size", "1280x720"], folder)
        outputs = {"detect": "out.csv", "survey": "survey", "extract": "extract"}
        seconds = {name: timed([*PROGRAM, name, "dive.mp4", "--out", out], folder)[0] for name, out in outputs.items()}
        counts = list(csv.DictReader((folder / "survey/counts.csv").read_text().splitlines()))
    for name, taken in seconds.items():
        print(f"{name:<9}{frames / taken:6.1f} frames/s, {seconds['detect'] / taken:.0%} of detect's speed")
    for row in counts:
        own = [[animal for animal, name in zip(t.ids, t.labels, strict=True) if name == row["class"]] for t in truths]
        individuals, max_n = len(set().union(*own)), max(map(len, own))
        print(f"{row['class']:<13}{row['individuals']:>4} of {individuals} individuals, MaxN {row['max_n']} of {max_n}")


if __name__ == "__main__":
    main()
