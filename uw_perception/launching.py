"""The launch file's reasoning, which runs under ROS's own Python and so needs nothing but PyYAML."""

from __future__ import annotations

import atexit
import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from uw_perception.errors import ConfigError
from uw_perception.files import share_dir
from uw_perception.messages.topics import MARKERS, beside, output_namespaces
from uw_perception.node_parameters import PARAMETERS, refuse_misspellings


def given_parameters(texts: Mapping[str, str]) -> dict[str, Any]:
    """The node parameters among launch arguments that are not empty, checked and typed. Lists stay as `a,b`."""
    given: dict[str, Any] = {}
    for name, parameter in PARAMETERS.items():
        if not (text := texts.get(name)):
            continue
        if parameter.is_list:
            given[name] = ",".join(parameter.parse(yaml.load(text, yaml.BaseLoader) if text.startswith("[") else text))
        else:
            given[name] = parameter.parse(text if isinstance(parameter.default, str) else yaml.safe_load(text))
    return given


def _sections(content: Any, path: str = "") -> dict[str, Any]:
    """A params file's node names, with their parameters."""
    if not isinstance(content, dict):
        return {}
    if "ros__parameters" in content:
        return {path: content["ros__parameters"] or {}}
    return {
        k: v for key, value in content.items() for k, v in _sections(value, f"{path}/{str(key).strip('/')}").items()
    }


def _file_parameters(params_file: str, namespace: str) -> dict[str, Any]:
    try:
        sections = _sections(yaml.safe_load(Path(params_file).expanduser().read_bytes()))
    except (OSError, yaml.YAMLError) as error:
        raise ConfigError(f"Cannot read params_file: {error}") from error
    node = "/" + f"{namespace.strip('/')}/uw_detector".lstrip("/")
    ours = [
        values
        for name, values in sections.items()
        if name == "/**" or (name.endswith("/uw_detector") and ("*" in name or name.endswith(node)))
    ]
    if not ours:
        raise ConfigError(
            f"{params_file} has no section for {node}. Put the parameters under `/**:` and `ros__parameters:`."
        )
    return {name: value for values in ours for name, value in values.items()}


def check_command_line(words: Sequence[str]) -> None:
    """`words` are the `name:=value` given to `ros2 launch`, which ignores a name that it does not know."""
    refuse_misspellings([word.partition(":=")[0] for word in words])


def camera_topics(given: Mapping[str, Any], params_file: str, namespace: str) -> tuple[list[str], list[str]]:
    """The cameras' topics and their output namespaces, as written: relative names follow the node's namespace."""
    values = {**(_file_parameters(params_file, namespace) if params_file else {}), **given}
    topics, chosen = (
        PARAMETERS[name].parse(values.get(name, PARAMETERS[name].default))
        for name in ("image_topics", "output_namespaces")
    )
    return list(topics), output_namespaces(topics, chosen)


def write_rviz_config(namespaces: Sequence[str], picture: str, fixed_frame: str) -> str:
    """A temporary copy of `config/detector.rviz` that shows each camera's `picture` topic and its markers."""
    config = yaml.safe_load((share_dir() / "config" / "detector.rviz").read_bytes())
    manager = config["Visualization Manager"]
    manager["Displays"] = [
        display | {"Name": beside(namespace, name), "Topic": display["Topic"] | {"Value": beside(namespace, name)}}
        for namespace in namespaces
        for display, name in zip(manager["Displays"], (picture, MARKERS), strict=True)
    ]
    manager["Global Options"]["Fixed Frame"] = fixed_frame
    with tempfile.NamedTemporaryFile("w", prefix="uw_perception-", suffix=".rviz", delete=False) as file:
        yaml.safe_dump(config, file)
    atexit.register(os.unlink, file.name)
    return file.name
