"""Read text, JSON, XML and YAML files as users save them."""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import yaml

from uw_perception.core.errors import SourceError

MAX_YAML_CHARACTERS = 2_000_000  # a list of 20,000 class names has a quarter of that
MAX_YAML_DEPTH = 50
_LONGEST_NUMBER = 1000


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


def read_xml(path: Path) -> ElementTree.Element:
    """An XML file's root. Entities of its own are refused, as a few lines of them can stand for gigabytes."""
    data = path.read_bytes().lstrip()
    if b"<!ENTITY" in data.replace(b"\0", b""):
        raise SourceError(f"{path} declares XML entities, which no labelling tool does. Write their text out.")
    try:
        return ElementTree.fromstring(data)
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise SourceError(f"{path} is not readable XML ({error}).") from error


def _check_yaml_size(text: str, origin: object) -> None:
    """Refuse YAML that is too deep, or too large once its aliases are written out, before any of it is built."""
    size, anchors, opened = 0, dict[str, tuple[int, int]](), list[tuple[str | None, int]]()
    depths = [0]  # for each open collection, how deep its contents have gone so far
    for event in yaml.parse(text, yaml.BaseLoader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, size))
            depths.append(0)
            anchors[event.anchor or ""] = MAX_YAML_CHARACTERS, 0  # a collection that holds itself has no end
            size += 1
        elif isinstance(event, yaml.CollectionEndEvent):
            (anchor, start), depth = opened.pop(), depths.pop() + 1
            anchors[anchor or ""], depths[-1] = (size - start, depth), max(depths[-1], depth)
        elif isinstance(event, yaml.ScalarEvent):
            anchors[event.anchor or ""] = len(event.value) + 1, 0
            size += len(event.value) + 1
            if len(event.value) > _LONGEST_NUMBER and re.fullmatch(r"[-+]?(0[xb])?[\da-fA-F_:]+", event.value):
                raise SourceError(f"{origin} has a number of over {_LONGEST_NUMBER} digits. Is it the right file?")
        elif isinstance(event, yaml.AliasEvent):
            length, depth = anchors.get(event.anchor or "", (0, 0))
            size, depths[-1] = size + length, max(depths[-1], depth)
        if len(opened) + depths[-1] > MAX_YAML_DEPTH:
            raise SourceError(f"{origin} is nested more than {MAX_YAML_DEPTH} levels deep. Is it the right file?")
        if max(size, len(text)) > MAX_YAML_CHARACTERS:
            raise SourceError(
                f"{origin} has more than {MAX_YAML_CHARACTERS:,} characters, counting what its aliases (*name) "
                "stand for. Is it the right file?"
            )


def _with_plain_spaces(text: str) -> str:
    """YAML without the tabs and no-break spaces that editors and web pages put where it allows only spaces."""
    text = re.sub(r"(?m)^[ \xa0]+|[:,-]\xa0", lambda found: found[0].replace("\xa0", " "), text)
    level = " " * min(map(len, re.findall(r"(?m)^ +(?=[^\s#])", text)), default=2)
    return re.sub(r"(?m)^\t+", lambda found: level[:8] * len(found[0]), text)


def parse_yaml(text: str, origin: object, *, typed: bool = True) -> Any:
    """The content of YAML that a user gave, within limits on its size and depth.

    Args:
        origin: What to call it in a message.
        typed: Recognise numbers, booleans and null. Otherwise every scalar stays text.
    """
    text = _with_plain_spaces(text)
    try:
        _check_yaml_size(text, origin)
        return yaml.load(text, yaml.SafeLoader if typed else yaml.BaseLoader)  # neither builds objects
    except (yaml.YAMLError, ArithmeticError, AttributeError, LookupError, ValueError) as error:  # as from `!!int x`
        raise SourceError(f"{origin} is not valid YAML: {' '.join(str(error).split()):.500}") from error


def read_yaml(path: Path, *, typed: bool = False) -> dict[str, Any]:
    """A YAML mapping. Unless `typed`, every scalar is text, so that classes called `no` or `007` keep their names."""
    content = parse_yaml(read_text(path), path, typed=typed)
    if not isinstance(content, dict):
        raise SourceError(f"{path} should hold `key: value` lines.")
    return content
