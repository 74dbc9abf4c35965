"""Find sea cucumbers, urchins, scallops, starfish or your own classes in underwater images, live or recorded.

Start with `uw-perception demo`, then try `uw-perception detect dive.mp4 --out annotated.mp4`.
`uw-perception COMMAND --help` explains each command, with examples.
"""

from __future__ import annotations

import argparse
import importlib
import os
import re
import sys
from collections.abc import Callable, Sequence

from uw_perception import __version__
from uw_perception.cli.terminal import interrupt_on_signals, log_to_terminal
from uw_perception.core.defaults import USER_ERROR_STATUS
from uw_perception.core.errors import ConfigError, UwPerceptionError

COMMANDS = (
    "demo",
    "node",
    "detect",
    "evaluate",
    "make-bag",
    "train",
    "survey",
    "extract",
    "explain",
    "replay",
    "view",
    "export",
    "doctor",
)
_TAKE_ROS_ARGUMENTS = ("node", "replay", "view")


def build_parser() -> argparse.ArgumentParser:
    """The parser of every command. Building it imports nothing heavy."""
    raw = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(prog="uw-perception", description=__doc__, formatter_class=raw)
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name in COMMANDS:
        module = importlib.import_module(f"{__package__}.{name.replace('-', '_')}")
        text = module.__doc__ or ""
        command = commands.add_parser(name, help=text.partition("\n")[0], description=text, formatter_class=raw)
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser


def _parse(words: list[str]) -> argparse.Namespace:
    """Parse a command line, expanding `~/` and setting ROS's arguments aside.

    The shell leaves the tilde in `--out=~/x` alone, which would make a folder called `~`.
    """
    parser = build_parser()
    cut = words.index("--ros-args") if "--ros-args" in words and words[0] in _TAKE_ROS_ARGUMENTS else len(words)
    own = [re.sub(r"(?:^|(?<==))~/", lambda _: os.path.expanduser("~/"), word) for word in words[:cut]]
    options, unknown = parser.parse_known_args(own, argparse.Namespace(ros_arguments=words[cut:]))
    if unknown:
        remedy = (
            "Write --ros-args -p NAME:=VALUE."
            if options.command == "node"
            else "Join a list with commas, and quote a path with spaces."
        )
        if options.command != "node" and unknown[0].startswith("-"):
            remedy = f"See `uw-perception {options.command} --help`."
        raise ConfigError(f"{options.command} does not take `{' '.join(unknown)}`. {remedy}")
    return options


def main(arguments: Sequence[str] | None = None, *, from_ros: bool = False) -> int:
    """Run a command, and return its exit status. `from_ros` says that a launch file may have started it."""
    words = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    os.environ.setdefault("YOLO_VERBOSE", "false")
    log_to_terminal()
    interrupt_on_signals()
    try:
        options = _parse(words)
        options.from_ros = from_ros
        return options.run(options) or 0
    except (UwPerceptionError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return USER_ERROR_STATUS
    except KeyboardInterrupt:
        if words[0] in _TAKE_ROS_ARGUMENTS:  # those run until they are stopped
            return 0
        print("\nStopped.", file=sys.stderr)
        return 130


def _alias(command: str) -> Callable[[], int]:
    return lambda: main([command, *sys.argv[1:]], from_ros=True)


# The executables of `ros2 run uw_perception`.
detector, replay, view, evaluate, train = map(_alias, ("node", "replay", "view", "evaluate", "train"))
