"""Prepare a model for this computer ahead of a dive, or write it as ONNX.

Without --out, everything that the node would build for these frame sizes is built and cached now.
With --out, the ONNX file has YOLOv8's usual layout: `images`, RGB from 0 to 1, gives `output0`.

  uw-perception export --model yolov8-mu --frame-size 1920x1080 --frame-size 640x480
  uw-perception export --model yolov8-mu --out mu.onnx
"""

from __future__ import annotations

import argparse
from pathlib import Path

from uw_perception.cli import arguments as shared
from uw_perception.core.errors import BackendError, ConfigError
from uw_perception.core.tile_setting import OFF


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--frame-size",
        type=shared.frame_size,
        action="append",
        metavar="WxH",
        help="a camera's size (default: 1920x1080)",
    )
    parser.add_argument("--out", type=Path, metavar="FILE.onnx", help="write ONNX instead")
    shared.add_overwrite(parser)
    shared.add_model(parser, tiles=OFF)  # as the node


def _write_onnx(arguments: argparse.Namespace, sizes: list[tuple[int, int]]) -> None:
    if arguments.out.suffix != ".onnx" or len(sizes) > 1:
        raise ConfigError("--out takes a file that ends in .onnx, and one --frame-size.")

    from uw_perception.inference.letterbox import Letterbox
    from uw_perception.networks.deploy import export_standalone
    from uw_perception.networks.model_file import open_model
    from uw_perception.system.outputs import Inputs, file_output

    model = open_model(arguments.model)
    height, width = Letterbox.for_model(model, sizes[0], arguments.image_size).canvas_hw
    with file_output(arguments.out, Inputs([model.origin]), overwrite=arguments.overwrite) as output:
        export_standalone(model, output.path, (height, width))
    print(f"Wrote {arguments.out}: input 1×3×{height}×{width}, classes {', '.join(model.class_names)}.")


def run(arguments: argparse.Namespace) -> None:
    sizes = arguments.frame_size or [(1920, 1080)]
    if arguments.out:
        _write_onnx(arguments, sizes)
        return

    from uw_perception.system.cache import cache_dir, wanted_cache_dir

    if cache_dir() != wanted_cache_dir():
        raise BackendError("There is no writable cache to prepare. Set UW_PERCEPTION_CACHE to a writable folder.")
    detector = shared.load_detector(arguments)
    for width, height in sizes:
        detector.prepare((width, height))
        print(f"{detector.model.name} is ready for {width}×{height} with {detector.backend}, in {cache_dir()}")
    if detector.backend.problems:
        raise BackendError(f"The model runs, but not in its fastest form: {'; '.join(detector.backend.problems)}")
