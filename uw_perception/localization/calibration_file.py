"""A camera's calibration, from the YAML file that ROS's `camera_calibration` writes."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from uw_perception.core.errors import ConfigError, UwPerceptionError
from uw_perception.imaging.codecs import check_size
from uw_perception.localization.camera_model import CameraModel
from uw_perception.messages.layouts import CAMERA_INFO, make_header, typestore
from uw_perception.system.text import read_yaml


def read_calibration(location: str) -> Any:
    """The `CameraInfo` in a file, given by its path or a `file://` address. Raises `ConfigError`."""
    path, types = Path(location.removeprefix("file://")).expanduser(), typestore().types
    try:
        content = read_yaml(path)
        width, height = int(content["image_width"]), int(content["image_height"])
        check_size(max(width, 0), height)
        k, d = (np.array(content[key]["data"], float) for key in ("camera_matrix", "distortion_coefficients"))
        unrectified = {"rectification_matrix": np.eye(3), "projection_matrix": k.reshape(3, 3) @ np.eye(3, 4)}
        r, p = (np.array(content[key]["data"] if key in content else one, float) for key, one in unrectified.items())
        model, whole = content.get("distortion_model", "plumb_bob"), types["sensor_msgs/msg/RegionOfInterest"]
        info = types[CAMERA_INFO](
            make_header(0, ""), height, width, model, d.ravel(), k.ravel(), r.reshape(9), p.reshape(12), 0, 0,
            whole(0, 0, 0, 0, False),
        )  # fmt: skip
        CameraModel.from_camera_info(info, (width, height), rectified=False)
    except KeyError as error:
        raise ConfigError(f"{path} has no {error.args[0]}. Give the file that camera_calibration writes.") from error
    except (OSError, TypeError, ValueError, UwPerceptionError) as error:
        raise ConfigError(f"The calibration {path} cannot be used: {error}") from error
    return info
