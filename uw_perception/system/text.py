"""Read text, JSON and YAML files as users save them."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import yaml

from uw_perception.core.errors import SourceError


def read_text(path: Path) -> str:
    """A text file's content."""
    data = path.read_bytes()
    try:
        return data.decode(json.detect_encoding(data))  # UTF-8 or UTF-16, with or without a BOM
    except UnicodeDecodeError as error:
        raise SourceError(f"{path} is not Unicode text (byte {error.start}). Save it as UTF-8.") from error


def read_lines(path: Path) -> list[str]:
    """The lines that are not blank, stripped."""
    return [line.strip() for line in read_text(path).splitlines() if line.strip()]


def read_json(path: Path) -> Any:
    """A JSON file's content."""
    try:
        return json.loads(read_text(path))
    except (RecursionError, ValueError) as error:
        raise SourceError(f"{path} is not valid JSON: {error}.") from error


def read_yaml(path: Path) -> dict[str, Any]:
    """A YAML mapping with every scalar as text, so that classes called `no` or `007` keep their names."""
    try:
        content = yaml.load(read_text(path), yaml.BaseLoader)  # builds only strings, lists and dicts
    except (RecursionError, yaml.YAMLError) as error:
        raise SourceError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from error
    if not isinstance(content, dict):
        raise SourceError(f"{path} should hold `key: value` lines.")
    return content
