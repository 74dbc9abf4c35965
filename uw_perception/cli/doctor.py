"""Show what is installed, which back end will run, and what to fix.

The model is really loaded and timed. The exit status is 1 if anything needs fixing.
--full also builds every installed back end and precision, compares each with plain torch, and takes a few training
steps. Run it on a new computer before the dive, and paste what it prints into any bug report.

  uw-perception doctor --model yolov8-mu --device cuda
  uw-perception doctor --full
"""

from __future__ import annotations

import argparse
import importlib.util
import logging
import os
import platform
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from uw_perception import __version__
from uw_perception.cli import arguments as shared
from uw_perception.core.errors import UwPerceptionError
from uw_perception.ros import require_ros

Finding = tuple[str, str]  # ok, note or FIX, and the text

_LIBRARIES = ("numpy", "torch", "ultralytics", "onnx", "openvino", "onnxruntime", "triton", "tensorrt", "rosbags", "av")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--full", action="store_true", help="check every back end and the trainer; it takes minutes")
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
        require_ros()
    except UwPerceptionError as error:
        yield "note", f"Only the offline commands will work. {error}"
        return
    from uw_perception.ros.context import middleware

    yield (
        "ok",
        f"ROS 2 {os.environ.get('ROS_DISTRO', 'wheels')} with {middleware()}, "
        f"domain {os.environ.get('ROS_DOMAIN_ID', '0')}",
    )
    if importlib.util.find_spec("launch_ros") is None:
        yield "note", "This ROS has no `ros2 launch`; start the node with `uw-perception node`."


def _machine() -> Iterator[Finding]:
    """What Linux says of the system, the board, JetPack and the processor."""
    patterns = {
        "/etc/os-release": r'PRETTY_NAME="(.*)"',
        "/proc/device-tree/model": r"([^\0]+)",
        "/etc/nv_tegra_release": r"# (R\d+ .*REVISION: [\d.]+)",
        "/proc/driver/nvidia/version": r"(NVIDIA .*? \d+\.[\d.]+)",
        "/proc/cpuinfo": r"model name\s*: (.*)",
    }
    texts = {pattern: Path(path).read_text() for path, pattern in patterns.items() if os.access(path, os.R_OK)}
    if facts := [found[1] for pattern, text in texts.items() if (found := re.search(pattern, text))]:
        yield "ok", "; ".join(facts)


def _resources() -> Iterator[Finding]:
    import psutil

    from uw_perception.inference.devices import nvidia_gpu_count
    from uw_perception.system.cache import cache_dir, wanted_cache_dir
    from uw_perception.system.hardware import cpu_threads

    memory = psutil.virtual_memory().total / 1e9
    yield "ok", f"{cpu_threads()} CPU cores, {memory:.0f} GB of memory, {nvidia_gpu_count()} NVIDIA GPUs"
    if cache_dir() == wanted_cache_dir():
        yield "ok", f"Cache: {cache_dir()}"
    else:
        yield "note", f"{wanted_cache_dir()} is not writable, so every start is slow. Set UW_PERCEPTION_CACHE."


def _detection(arguments: argparse.Namespace) -> Iterator[Finding]:
    from uw_perception.selftest.backends import median_milliseconds

    detector = shared.load_detector(arguments)
    milliseconds = median_milliseconds(detector)
    yield "ok", f"{detector.model.name} runs with {detector.backend}: {milliseconds:.1f} ms for a synthetic 1080p frame"
    yield from (("note", problem) for problem in detector.backend.problems)


def _apart(title: str, target: str, *arguments: object) -> tuple[Any, list[Finding]]:
    """Run a check in a process of its own, so that a crash is one more finding."""
    from uw_perception.system.subprocesses import call_with_torch

    if sys.stderr.isatty():
        print(f"\r\x1b[K...  {title}", end="\r", file=sys.stderr, flush=True)
    try:
        return call_with_torch(f"uw_perception.{target}", *arguments), []
    except UwPerceptionError as error:
        return None, [("FIX", f"{title}: {error}")]
    finally:
        if sys.stderr.isatty():
            print("\x1b[K", end="", file=sys.stderr, flush=True)


def _verdict(text: str, faults: list[str]) -> Finding:
    return "FIX" if faults else "ok", ". ".join([text, *faults])


def _devices(requested: str) -> tuple[list[str], list[Finding]]:
    """The devices to check, the fastest first. A GPU that cannot be used is a finding."""
    from uw_perception.inference.devices import describe_gpu, resolve_device

    problems: list[str] = []
    device = resolve_device(requested, problems)
    findings = [("FIX", problem) for problem in problems]
    if device == "cpu":
        return [device], findings
    return [device, "cpu"] if requested == "auto" else [device], [("ok", f"{device}: {describe_gpu(device)}")]


def _everything(arguments: argparse.Namespace) -> Iterator[Finding]:
    from uw_perception.core.errors import ConfigError
    from uw_perception.inference.backends.selection import candidates
    from uw_perception.networks.model_file import open_model

    logging.getLogger("uw_perception").setLevel(logging.ERROR)
    model, network = open_model(arguments.model), (arguments.model, arguments.image_size)
    devices, findings = _devices(arguments.device)
    yield from findings
    choices, refusals = [], []
    for device in devices:
        try:
            choices += [(device, *pair) for pair in candidates(model, device, arguments.backend, arguments.precision)]
        except ConfigError as error:  # such as a GPU's back end on the CPU
            refusals.append(error)
    if not choices:
        raise refusals[0]
    expected, findings = _apart("Plain torch", "selftest.backends:reference", *network)
    yield from findings
    if expected:
        yield "ok", f"{model.name} on synthetic 1080p frames, fastest back end first, against plain torch on the CPU:"
    for device, backend, precision in choices if expected else ():
        title = f"{backend} {precision} on {device}"
        result, findings = _apart(
            title, "selftest.backends:check_backend", *network, device, backend, precision, expected
        )
        yield from findings
        if result:
            figures = f"outputs differ by {result.error:6.2%}, {result.shared} of {result.boxes} boxes agree"
            yield _verdict(f"  {title:<27}{result.milliseconds:7.1f} ms, {figures}", result.faults)
    title = f"Training on {devices[0]}"
    outcome, findings = _apart(title, "selftest.training:check_training", arguments.model, devices[0])
    yield from findings
    if outcome:
        yield _verdict(f"{title}: {outcome[0]}", outcome[1])


def _findings(arguments: argparse.Namespace) -> Iterator[Finding]:
    try:
        for part in (_software(), _machine(), _ros(), _resources()):
            yield from part
        yield from _everything(arguments) if arguments.full else _detection(arguments)
    except ImportError as error:
        yield "FIX", f"{error}. Install the package's requirements; see docs/install.md."
    except UwPerceptionError as error:
        yield "FIX", str(error)


def run(arguments: argparse.Namespace) -> int:
    fence, verdicts = "```\n" * arguments.full, set()
    print(fence, end="")
    for verdict, text in _findings(arguments):
        print(f"{verdict:<5}{text.replace(os.path.expanduser('~/'), '~/') if Path.home().name else text}", flush=True)
        verdicts.add(verdict)
    print(fence, end="")
    return int("FIX" in verdicts)
