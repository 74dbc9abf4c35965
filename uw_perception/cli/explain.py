"""Draw Grad-CAM: where in a picture a layer finds evidence for a class.

By default it explains the class of the best detection, before and after SimAM if the model has it, else at layer 9.

  uw-perception explain reef.jpg
  uw-perception explain reef.jpg --class starfish --layer 4 --layer 15 --out why.png
"""

from __future__ import annotations

import argparse
from pathlib import Path

from uw_perception.cli import arguments as shared
from uw_perception.core import defaults
from uw_perception.core.errors import ConfigError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("image", type=Path, metavar="IMAGE")
    parser.add_argument("--class", dest="class_name", metavar="NAME", help="the class to explain")
    parser.add_argument(
        "--layer",
        action="append",
        help="a layer's number, a part such as 9.cv2, before-simam or after-simam; may repeat",
    )
    parser.add_argument(
        "--out",
        type=Path,
        metavar="FILE",
        help="a .jpg or .png (default: IMAGE's name with _gradcam.jpg, here)",
    )
    parser.add_argument(
        "--pooled", action="store_true", help="average gradients over the picture, as Grad-CAM does for a classifier"
    )
    shared.add_overwrite(parser)
    parser.add_argument("--model", default=defaults.DEFAULT_MODEL, help="a shipped model or a file")
    shared.add_node_options(parser, "confidence")
    shared.add_merge(parser)
    shared.add_tiles(parser)


def run(arguments: argparse.Namespace) -> None:
    out = arguments.out or Path(f"{arguments.image.stem}_gradcam.jpg")
    if out.suffix.lower() not in (".jpg", ".jpeg", ".png"):
        raise ConfigError("--out must end in .jpg or .png.")

    from uw_perception.inference.detector import Detector
    from uw_perception.outputs.explanation import explain
    from uw_perception.outputs.pictures import write_picture
    from uw_perception.sources.stills import load_still
    from uw_perception.system.outputs import Inputs, file_output

    with file_output(out, Inputs([arguments.image]), overwrite=arguments.overwrite) as output:
        picture = load_still(arguments.image)
        detector = Detector.load(arguments.model, device="cpu", backend="torch", **shared.detector_options(arguments))
        class_name, sheet = explain(
            detector, picture, arguments.class_name, arguments.layer, pooled=arguments.pooled, merge=arguments.merge
        )
        write_picture(output.path, sheet)
    print(f"Wrote Grad-CAM for {class_name} to {out}")
