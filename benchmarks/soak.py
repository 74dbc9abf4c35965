"""Run the node for a long time with 1% bad frames and a camera that restarts each minute, and watch its memory.

python -m benchmarks.soak --minutes 30
"""

from __future__ import annotations

import argparse
import array
import random
import sys
import time

from sensor_msgs.msg import Image

from benchmarks.dds import Camera, messages, our_node, spinning_node

WARM_UP_MINUTES, MAX_GROWTH = 3, 0.05
BAD_FRAMES = [
    Image(height=1080, width=1920, encoding="bgr8", step=5760, data=array.array("B", bytes(99))),
    Image(height=60000, width=60000, encoding="bgr8", step=180000),
    Image(height=4, width=4, encoding="cmyk"),
    Image(),
]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--minutes", type=int, default=30)
    parser.add_argument("--rate", type=float, default=30)
    parser.add_argument("--images", default="synthetic")
    options = parser.parse_args()
    sizes = [messages(options.images, size, jpeg=False) for size in [(1920, 1080), (640, 480)]]
    rng, memory, good, answered = random.Random(0), [], 0, 0
    with spinning_node() as node:
        camera = Camera(node, "camera", sizes[0], viewer=True)
        with our_node() as process:
            camera.warm_up()
            for minute in range(options.minutes):
                started = time.monotonic()
                for number in range(round(58 * options.rate)):
                    time.sleep(max(0.0, started + number / options.rate - time.monotonic()))
                    bad = rng.random() < 0.01
                    camera.send(rng.choice(BAD_FRAMES) if bad else None)
                    good += not bad
                if process.poll() is not None:
                    sys.exit(f"The node ended in minute {minute + 1}.")
                memory.append(process.memory_info().rss / 1e6)
                camera.restart(sizes[minute % 3 == 0])
                time.sleep(2)
                print(
                    f"minute {minute + 1}: {memory[-1]:.0f} MB, {len(camera.latencies) - answered} answers", flush=True
                )
                answered = len(camera.latencies)
    settled = memory[min(WARM_UP_MINUTES, len(memory)) - 1 :]
    growth = max(settled) / settled[0] - 1
    print(
        f"{answered} of {good} good frames answered; "
        f"{min(settled):.0f} to {max(settled):.0f} MB after warm-up, {growth:+.1%}"
    )
    return int(growth > MAX_GROWTH)


if __name__ == "__main__":
    sys.exit(main())
