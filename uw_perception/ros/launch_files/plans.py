"""What each launch file starts, given its arguments and the scope that it runs in."""

from __future__ import annotations

import atexit
import contextlib
import os
import posixpath
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from uw_perception.core.defaults import USER_ERROR_STATUS
from uw_perception.core.errors import ConfigError
from uw_perception.messages.topics import ANNOTATED, DECODED_PREVIEW, MARKERS, beside, camera_topics, output_namespaces
from uw_perception.ros.launch_files.params_files import (
    Sections,
    parameters_for,
    read_sections,
    sections_for,
    write_overrides,
)
from uw_perception.ros.settings import PARAMETERS, misspellings, refuse_misspellings
from uw_perception.sources.live.address import without_secrets
from uw_perception.system.files import share_dir

PACKAGE = "uw_perception"
IDS_PER_START = 10**7
LOG_LEVELS = ("debug", "info", "warn", "error", "fatal")
_SWITCHES = {"true": True, "1": True, "false": False, "0": False}

Arguments = Mapping[str, tuple[str, str]]  # each one's default and description

DETECTOR_ARGUMENTS = {
    "params_file": ("", "A YAML file of node parameters; arguments given here override it"),
    "namespace": ("", "The node's namespace, which relative topic names follow"),
    "node_name": ("uw_detector", "The node's name"),
    "log_level": ("", f"One of {', '.join(LOG_LEVELS)}"),
    "respawn": ("true", "Start the node again after a crash or a fault of the device"),
    "use_sim_time": ("", "Follow /clock"),
    "source": ("", "A bag, video or folder to play into the first camera topic, or `synthetic`"),
    "source_topic": ("", "The image topic to play, in a bag that has several"),
    "loop": ("false", "Repeat the source"),
    "rviz": ("false", "Show the annotated images in rviz2"),
    "fixed_frame": ("camera", "rviz2's fixed frame"),
}
# A parameter's argument is empty by default, so that it does not override the params file.
PARAMETER_ARGUMENTS = {
    name: ("", f"{p.description} (the node's default: {p.default!r})") for name, p in PARAMETERS.items()
}
VIEW_ARGUMENTS = {
    "image_topics": ("", "As given to the detector; these topics themselves are never subscribed to"),
    "video_urls": ("", "As given to the detector; the streams are only counted, and never opened"),
    "output_namespaces": ("", "As given to the detector"),
    "params_file": ("", "As given to the detector"),
    "namespace": ("", "As given to the detector"),
    "node_name": ("uw_detector", "As given to the detector"),
    "fixed_frame": ("camera", "rviz2's fixed frame"),
    "rviz": ("true", "Start rviz2, rather than only decoding"),
}
FIRST_DELAY_SECONDS, LONGEST_DELAY_SECONDS = 1.0, 10.0
HEALTHY_SECONDS = 30.0


@dataclass(frozen=True)
class Program:
    """A node to start. If an `essential` one fails for good, the launch file's other programs are ended too."""

    executable: str
    package: str = PACKAGE
    name: str | None = None
    namespace: str | None = None
    arguments: Sequence[str] = ()
    params_files: Sequence[str] = ()
    essential: bool = True
    before_restart: Callable[[int], None] | None = None  # takes the number of restarts; None means no restart


@dataclass
class Scope:
    """What surrounds a launch file.

    Attributes:
        configurations: launch's configurations. An included file sees its parents' arguments among them, and their
            namespace and parameters.
        included: whether another launch file includes this one.
        warnings: what the plan has found doubtful.
    """

    configurations: Mapping[str, Any]
    included: bool = False
    warnings: list[str] = field(default_factory=list)

    def text(self, name: str) -> str:
        return str(self.configurations.get(name, ""))

    def complain(self, message: str) -> None:
        """Refuse what cannot be right, unless it may be a parent's own."""
        if not self.included:
            raise ConfigError(message)
        self.warnings.append(f"{message} It is ignored, as it may be the including launch file's.")

    def choice(self, name: str, choices: Sequence[str]) -> str:
        """The argument in lower case, or nothing if it is empty."""
        text = self.text(name).lower()
        if text and text not in choices:
            self.complain(f"{name} must be one of {', '.join(choices)}, not {self.text(name)!r}.")
            return ""
        return text

    def switch(self, name: str) -> bool | None:
        return _SWITCHES.get(self.choice(name, list(_SWITCHES)))

    def node(self) -> str:
        """The detector's full name."""
        pushed = self.configurations.get("ros_namespace") or "/"
        return posixpath.join("/", pushed, self.text("namespace"), self.text("node_name") or "uw_detector")

    def inherited_parameters(self) -> list[Sections]:
        """Those of the parents' `SetParameter` and `SetParametersFromFile`."""
        return [
            {"/**": dict([entry])} if isinstance(entry, tuple) else read_sections(entry)
            for entry in self.configurations.get("global_params", ())
        ]


def is_included(launch_file: str, command_line: Sequence[str]) -> bool:
    """Whether `ros2 launch` was given some other file than this one, by package and name or by path."""
    for before, word in zip(["", *command_line], command_line, strict=False):
        if (before, word) == (PACKAGE, Path(launch_file).name) or os.path.realpath(word) == os.path.realpath(
            launch_file
        ):
            return False
    return True


def _temporary_file(suffix: str) -> str:
    """A file that lasts as long as the launch."""
    handle, path = tempfile.mkstemp(suffix, "uw_perception-")
    os.close(handle)

    @atexit.register
    def remove() -> None:
        with contextlib.suppress(OSError):
            os.unlink(path)

    return path


def _given_parameters(scope: Scope) -> dict[str, Any]:
    """The node parameters among the arguments that are not empty, checked and typed. Lists stay as `a,b`."""
    known = PARAMETER_ARGUMENTS | DETECTOR_ARGUMENTS
    named = [name for name in scope.configurations if name not in known or scope.text(name) != known[name][0]]
    for sentence in misspellings(named, known):
        scope.complain(sentence)
    given: dict[str, Any] = {}
    for name, parameter in PARAMETERS.items():
        if not (text := scope.text(name)):
            continue
        try:
            if parameter.is_list:
                items = parameter.parse(yaml.load(text, yaml.BaseLoader) if text.startswith("[") else text)
                given[name] = ",".join(items)
            else:
                given[name] = parameter.parse(text if isinstance(parameter.default, str) else yaml.safe_load(text))
        except yaml.YAMLError:
            raise ConfigError(without_secrets(f"{name} cannot be read: {text!r}.")) from None
    return given


def _params_file(scope: Scope) -> dict[str, Sections]:
    """The params file's path and content, if it has a section for the detector."""
    if not (path := os.path.expanduser(scope.text("params_file"))):
        return {}
    sections = sections_for(scope.node(), read_sections(path))
    if not sections:
        scope.complain(f"{path} has no section for {scope.node()}, such as `/**:` and then `ros__parameters:`.")
        return {}
    for name, values in sections.items():
        if not name.endswith("*"):  # the others are other nodes' too
            refuse_misspellings(list(map(str, values)))
    return {os.path.abspath(path): sections}


def _values(scope: Scope, files: Mapping[str, Sections], given: Mapping[str, Any]) -> dict[str, Any]:
    """The parameters that the launch files need, as the detector will get them."""
    values = parameters_for(scope.node(), [*scope.inherited_parameters(), *files.values()]) | dict(given)
    names = ("image_topics", "video_urls", "output_namespaces", "first_track_id")
    return {name: PARAMETERS[name].parse(values.get(name, PARAMETERS[name].default)) for name in names}


def _outputs(values: Mapping[str, Any]) -> list[str]:
    """The cameras' output namespaces as they are written: relative ones follow the node's namespace."""
    chosen = values["output_namespaces"]
    return output_namespaces(camera_topics(values["image_topics"], len(values["video_urls"]), chosen), chosen)


def _rviz(scope: Scope, namespaces: Sequence[str], picture: str, sim_time: bool | None = None) -> Program:
    """rviz2 with a copy of `config/detector.rviz` that shows each camera's `picture` topic and its markers."""
    config = yaml.safe_load((share_dir() / "config" / "detector.rviz").read_bytes())
    manager = config["Visualization Manager"]
    manager["Displays"] = [
        display | {"Name": beside(namespace, name), "Topic": display["Topic"] | {"Value": beside(namespace, name)}}
        for namespace in namespaces
        for display, name in zip(manager["Displays"], (picture, MARKERS), strict=True)
    ]
    manager["Global Options"]["Fixed Frame"] = scope.text("fixed_frame")
    path = _temporary_file(".rviz")
    Path(path).write_text(yaml.safe_dump(config))
    clock = ["--ros-args", "-p", "use_sim_time:=true"] if sim_time else []
    namespace = scope.text("namespace") or None
    return Program("rviz2", "rviz2", namespace=namespace, arguments=["-d", path, *clock], essential=False)


def detector_programs(scope: Scope) -> list[Program]:
    """What `detector.launch.py` starts: the node, and perhaps a player and rviz2."""
    given, files = _given_parameters(scope), _params_file(scope)
    if (sim_time := scope.switch("use_sim_time")) is not None:
        given["use_sim_time"] = sim_time
    values, overrides = _values(scope, files, given), _temporary_file(".yaml")

    def write_parameters(restarts: int) -> None:
        write_overrides(overrides, given | {"first_track_id": values["first_track_id"] + restarts * IDS_PER_START})

    write_parameters(0)
    namespace, level = scope.text("namespace") or None, scope.choice("log_level", LOG_LEVELS)
    programs = [
        Program(
            "detector",
            name=posixpath.basename(scope.node()),
            namespace=namespace,
            arguments=["--ros-args", "--log-level", level] if level else [],
            params_files=[*files, overrides],
            before_restart=None if scope.switch("respawn") is False else write_parameters,
        )
    ]
    outputs = _outputs(values)
    if source := scope.text("source"):
        if len(outputs) == len(values["video_urls"]):
            raise ConfigError("source plays into the first of image_topics, but video_urls has taken their place.")
        topic = scope.text("source_topic")
        flags = {"--loop": scope.switch("loop"), "--clock": sim_time, f"--topic={topic}": topic}
        arguments = [source, "--to", values["image_topics"][0], *(flag for flag, on in flags.items() if on)]
        programs.append(Program("replay", namespace=namespace, arguments=arguments))
    if scope.switch("rviz"):
        programs.append(_rviz(scope, outputs, ANNOTATED, sim_time))
    return programs


def view_programs(scope: Scope) -> list[Program]:
    """What `view.launch.py` starts: the previews' decoder, and rviz2."""
    outputs = _outputs(_values(scope, _params_file(scope), _given_parameters(scope)))
    decoder = Program("view", namespace=scope.text("namespace") or None, arguments=outputs)
    return [decoder] if scope.switch("rviz") is False else [decoder, _rviz(scope, outputs, DECODED_PREVIEW)]


class Restarts:
    """Decides whether and when a program that has ended is started again.

    The delay doubles while the program keeps ending soon after its start, as it does while a device is busy.
    """

    def __init__(self) -> None:
        self.count = 0
        self._delay = 0.0

    def delay_after(self, status: int, lived_seconds: float) -> float | None:
        """The seconds until the next start, or None after a clean end or a mistake in the configuration."""
        if status in (0, USER_ERROR_STATUS):
            return None
        self.count += 1
        doubled = 2 * self._delay if lived_seconds < HEALTHY_SECONDS else 0
        self._delay = min(max(doubled, FIRST_DELAY_SECONDS), LONGEST_DELAY_SECONDS)
        return self._delay
