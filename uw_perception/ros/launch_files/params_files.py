"""Read and write ROS parameter files by rcl's rules."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml

from uw_perception.core.errors import ConfigError

Sections = dict[str, dict[str, Any]]  # parameters, by the name or pattern of the nodes that they are for

# rcl merges sections of one name, and applies them in the order in which it first saw the names. Arguments under `/**`
# or the node's name could so lose to a params file. This means the same as `/**`, and nobody else writes it.
_LAST_SECTION = "/**/**"


def _sections(content: Any, path: str) -> Sections:
    if not isinstance(content, dict):
        return {}
    found = {path: values} if isinstance(values := content.get("ros__parameters"), dict) else {}
    for key, value in content.items():
        if key != "ros__parameters":
            found |= _sections(value, f"{path}/{str(key).strip('/')}")
    return found


def read_sections(path: str) -> Sections:
    """The sections of a params file."""
    try:
        return _sections(yaml.safe_load(Path(path).read_bytes()), "")
    except yaml.MarkedYAMLError as error:  # its text would quote the line, which may hold a password
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise ConfigError(f"Cannot read the params file {path}, at line {line}: {error.problem}") from None
    except (OSError, RecursionError, yaml.YAMLError) as error:
        raise ConfigError(f"Cannot read the params file {path}: {error}") from error


def sections_for(node: str, sections: Sections) -> Sections:
    """Those that apply to a node's full name. `*` stands for one part of a name, and `**` for any number."""
    wildcards = {"*": r"/\w+", "**": r"(/\w+)*"}
    return {
        name: values
        for name, values in sections.items()
        if re.fullmatch("".join(wildcards.get(part, f"/{re.escape(part)}") for part in name.split("/")[1:]), node)
    }


def parameters_for(node: str, sources: Iterable[Sections]) -> dict[str, Any]:
    """What a node gets from these files, in this order."""
    merged: Sections = {}
    for sections in sources:
        for name, values in sections_for(node, sections).items():
            merged[name] = merged.get(name, {}) | values
    return {key: value for values in merged.values() for key, value in values.items()}


def write_overrides(path: str, values: Mapping[str, Any]) -> None:
    """Write a params file that overrides all earlier ones. JSON's quotes keep a name such as `n` or `1e3` text."""
    content = {_LAST_SECTION: {"ros__parameters": dict(values)}}
    Path(path).write_text(json.dumps(content, ensure_ascii=False), "utf-8")
