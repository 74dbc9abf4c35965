"""Check where a command will write, before the work and not after it."""

from __future__ import annotations

import argparse
import os
from pathlib import Path

from uw_perception.core.errors import ConfigError


def out_path(text: str) -> Path:
    path = Path(text)
    folder = next(place for place in (path, *path.parents) if os.path.exists(place))
    folder = folder.parent if folder == path and not folder.is_dir() else folder
    if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        raise argparse.ArgumentTypeError(f"{folder} is not a folder that you can write to")
    return path


def out_folder(text: str) -> Path:
    if os.path.isfile(text):
        raise argparse.ArgumentTypeError(f"{text} is a file; give a folder")
    return out_path(text)


def add_overwrite(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--overwrite", action="store_true", help="replace an output that exists")


def is_occupied(path: Path) -> bool:
    return any(path.iterdir()) if path.is_dir() else path.exists() and path.stat().st_size > 0


def require_free(out: Path, source: str, *, overwrite: bool) -> None:
    """Refuse to write over the input at all, and over anything else unless asked to."""
    if not is_occupied(out):
        return
    if Path(source).exists() and Path(source).resolve().is_relative_to(out.resolve()):
        raise ConfigError(f"Writing to {out} could destroy the input. Choose another --out.")
    if not overwrite:
        raise ConfigError(f"{out} exists. Choose another name, or add --overwrite.")
