"""mAP of each shipped model on its default back end and in fp32, as stored and at a camera's aspect ratio.

python -m benchmarks.accuracy --data DATASET
"""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path

from uw_perception import Detector
from uw_perception.core.defaults import SCORING_CONFIDENCE
from uw_perception.datasets.classes import ClassMatch
from uw_perception.datasets.discovery import open_ground_truth
from uw_perception.evaluation.coco_scorer import precision_table
from uw_perception.evaluation.metrics import mean_ap
from uw_perception.evaluation.runs import EvaluationPass, run_model
from uw_perception.networks.model_file import shipped_models
from uw_perception.outputs.bag import write_labelled_bag
from uw_perception.sources.any_source import open_source


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--device", default="auto")
    options = parser.parse_args()
    stored = open_ground_truth(open_source(options.data, preferred_split="valid"))
    with tempfile.TemporaryDirectory() as folder:
        write_labelled_bag(stored, Path(folder, "wide"), stored.source.inputs, compressed=False, size_wh=(640, 360))
        wide = open_ground_truth(open_source(Path(folder, "wide")))
        print(f"{'model':<13}{'back end':<28}{'as stored':>16}{'at 640×360':>16}   (mAP50 / mAP50-95, COCO)")
        for name in shipped_models():
            for precision in ("fp32", "auto"):
                detector = Detector.load(
                    name, device=options.device, precision=precision, confidence=SCORING_CONFIDENCE
                )
                runs = [run_model(detector, EvaluationPass(truth, ClassMatch(truth.names))) for truth in (stored, wide)]
                cells = [
                    " / ".join(f"{100 * value:.2f}" for value in mean_ap(precision_table(run.frames)).values())
                    for run in runs
                ]
                print(f"{name:<13}{detector.backend!s:<28}{cells[0]:>16}{cells[1]:>16}", flush=True)


if __name__ == "__main__":
    main()
