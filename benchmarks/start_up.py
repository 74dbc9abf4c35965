"""Time the node from its start to its first detections over DDS, with a warm cache, and weigh its process.

python -m benchmarks.start_up
"""

from __future__ import annotations

import time

import psutil

from uw_perception import Detector
from uw_perception.networks.model_file import shipped_models
from uw_perception.ros.rig import node_rig
from uw_perception.sources.publishing import camera_message
from uw_perception.sources.synthetic import SyntheticDive


def main() -> None:
    message, _ = camera_message(next(iter(SyntheticDive(1, (1920, 1080)))), compressed=False)
    for name in shipped_models():
        Detector.load(name)
        started = time.perf_counter()
        with node_rig({"model": name}, compressed=False, on_annotated=lambda _: None) as rig:
            while not rig.replies:
                rig.wait_for(rig.send(message), 1 / 30)
            seconds = time.perf_counter() - started
            (node,) = psutil.Process().children()
            memory = 0
            for _ in range(200):
                rig.wait_for(rig.send(message))
                memory = max(memory, node.memory_info().rss)
        print(
            f"{name:<13}first detections after {seconds:.2f} s; at most {memory / 1e6:.0f} MB on raw 1080p",
            flush=True,
        )


if __name__ == "__main__":
    main()
