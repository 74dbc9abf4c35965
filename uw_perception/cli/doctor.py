"""Show what is installed, which back end will run, and what to fix.

The model is really loaded and timed. The exit status is 1 if it cannot run.

  uw-perception doctor --model yolov8-mu --device cuda
"""

from __future__ import annotations

import argparse
import importlib.util
import os
import platform
import statistics
import time
from collections.abc import Iterator

from uw_perception import __version__
from uw_perception.cli import arguments as shared
from uw_perception.errors import UwPerceptionError

Finding = tuple[str, str]  # ok, note or FIX, and the text

_LIBRARIES = ("numpy", "torch", "ultralytics", "onnx", "openvino", "onnxruntime", "triton", "tensorrt", "rosbags", "av")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    shared.add_model(parser)


def _software() -> Iterator[Finding]:
    from importlib import metadata

    yield (
        "ok",
        f"uw_perception {__version__}, Python {platform.python_version()}, {platform.system()} {platform.machine()}",
    )
    versions = {name: next((found.version for found in metadata.distributions(name=name)), None) for name in _LIBRARIES}
    yield "ok", ", ".join(f"{name} {version}" for name, version in versions.items() if version)
    if absent := [name for name, version in versions.items() if not version]:
        yield "note", f"Not installed: {', '.join(absent)}"
    if os.environ.get("ROS_DISTRO") in ("humble", "jazzy") and not (versions["numpy"] or "1").startswith("1"):
        yield "note", "This ROS was built for numpy 1, and its cv_bridge fails under this numpy. See docs/install.md."


def _ros() -> Iterator[Finding]:
    try:
        from uw_perception.ros.process import middleware
    except UwPerceptionError as error:
        yield "note", f"Only the offline commands will work. {error}"
        return
    yield (
        "ok",
        f"ROS 2 {os.environ.get('ROS_DISTRO', 'wheels')} with {middleware()}, "
        f"domain {os.environ.get('ROS_DOMAIN_ID', '0')}",
    )
    if importlib.util.find_spec("launch_ros") is None:
        yield "note", "This ROS has no `ros2 launch`; start the node with `uw-perception node`."


def _detection(arguments: argparse.Namespace) -> Iterator[Finding]:
    from uw_perception.cache import cache_dir, wanted_cache_dir
    from uw_perception.inference.hardware import cpu_threads, nvidia_gpu_count
    from uw_perception.sources.synthetic import SyntheticDive

    yield "ok", f"{cpu_threads()} CPU cores, {nvidia_gpu_count()} NVIDIA GPUs"
    if cache_dir() == wanted_cache_dir():
        yield "ok", f"Cache: {cache_dir()}"
    else:
        yield "note", f"{wanted_cache_dir()} is not writable, so every start is slow. Set UW_PERCEPTION_CACHE."
    detector = shared.load_detector(arguments)
    if nvidia_gpu_count() and detector.device == "cpu" and arguments.device == "auto":
        yield "note", "The GPU is idle because torch cannot use it. Install the torch build for its driver."
    image, seconds = SyntheticDive(1, (1920, 1080)).image(0), []
    for _ in range(9):
        started = time.perf_counter()
        detector(image)
        seconds.append(time.perf_counter() - started)
    yield (
        "ok",
        f"{detector.model.name} runs with {detector.backend}: "
        f"{statistics.median(seconds) * 1000:.1f} ms for a synthetic 1080p frame",
    )
    yield from (("note", problem) for problem in detector.backend.problems)


def run(arguments: argparse.Namespace) -> int:
    try:
        for findings in (_software(), _ros(), _detection(arguments)):
            for verdict, text in findings:
                print(f"{verdict:<5}{text}", flush=True)
    except ImportError as error:
        print(f"FIX  {error}. Install the package's requirements; see docs/install.md.")
    except UwPerceptionError as error:
        print(f"FIX  {error}")
    else:
        return 0
    return 1
