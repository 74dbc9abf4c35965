"""Turn a plan into launch's actions, which can end nothing but what they started.

Any exception in an action, and any `Shutdown`, ends the whole launch, which on a vehicle includes the thrusters.
"""

from __future__ import annotations

import functools
import os
import sys
import time
from collections.abc import Callable
from typing import Any

import launch.logging
from launch import LaunchContext, LaunchDescription
from launch.actions import DeclareLaunchArgument, EmitEvent, ExecuteProcess, GroupAction, OpaqueFunction, TimerAction
from launch.events.process import ShutdownProcess
from launch_ros.actions import Node

from uw_perception.core.errors import ConfigError
from uw_perception.ros.launch_files.plans import PACKAGE, Arguments, Program, Restarts, Scope, is_included

Plan = Callable[[Scope], list[Program]]

_SCOPING_HINT = "An included file sees its parents' arguments too; docs/launch.md shows how to keep them out."


class _GuardedNode(Node):  # type: ignore[misc]
    """A node whose failure to start, as with a wrong name or a missing package, goes to `on_error`."""

    def __init__(self, on_error: Callable[[str], list[Any]], **options: Any) -> None:
        super().__init__(**options)
        self._on_error = on_error

    def execute(self, context: LaunchContext) -> Any:
        try:
            return super().execute(context)
        except Exception as error:
            return self._on_error(f"cannot start: {error}")


class _Supervisor:
    """Starts one launch file's programs, restarts them, and ends them together."""

    def __init__(self, scope: Scope) -> None:
        self._scope, self._log = scope, launch.logging.get_logger(PACKAGE)
        self._environment = dict(os.environ)  # a parent's group takes its variables back before a restart
        self._started: list[Any] = []
        self._ended = False

    def start(self, plan: Plan) -> list[Any]:
        try:
            programs = plan(self._scope)
        except Exception as error:
            return self._fail(str(error))
        finally:
            for warning in self._scope.warnings:
                self._log.warning(warning)
        return [OpaqueFunction(function=self._start_node, args=[program]) for program in programs]

    def _fail(self, reason: str) -> list[Any]:
        if not self._scope.included:
            raise ConfigError(reason)  # everything is ours, and this gives `ros2 launch` a failing status
        self._ended = True
        self._log.error(f"{reason} The rest of the launch goes on. {_SCOPING_HINT}")
        return [EmitEvent(event=ShutdownProcess(process_matcher=lambda action: action in self._started))]

    def _program_failed(self, program: Program, how: str) -> list[Any]:
        reason = f"{program.executable} {how.rstrip('.')}."
        if program.essential:
            return self._fail(reason)
        self._log.error(reason)
        return []

    def _process_options(self, program: Program, restarts: Restarts) -> dict[str, Any]:
        on_exit = functools.partial(self._on_exit, program, restarts, time.monotonic())
        return {"env": self._environment, "output": "screen", "on_exit": on_exit}

    def _start_node(self, _: LaunchContext, program: Program) -> list[Any]:
        if self._ended:
            return []
        node = _GuardedNode(
            functools.partial(self._program_failed, program),
            package=program.package,
            executable=program.executable,
            name=program.name,
            namespace=program.namespace,
            arguments=list(program.arguments),
            parameters=list(program.params_files),
            **self._process_options(program, Restarts()),
        )
        self._started.append(node)
        return [node]

    def _on_exit(self, program: Program, restarts: Restarts, since: float, event: Any, context: LaunchContext) -> Any:
        if context.is_shutdown or self._ended or event.returncode == 0:
            return []
        delay = restarts.delay_after(event.returncode, time.monotonic() - since)
        if delay is None or program.before_restart is None:
            return self._program_failed(program, f"ended with status {event.returncode}; its log above says why")
        self._log.warning(f"Starting {program.executable} again in {delay:.0f} s.")
        restart = OpaqueFunction(function=self._restart, args=[program, restarts, event.cmd])
        return [TimerAction(period=delay, actions=[restart])]

    def _restart(self, _: LaunchContext, program: Program, restarts: Restarts, command: list[str]) -> list[Any]:
        """Repeat the very command. A new `Node` would miss the namespace, remappings and parameters of its group."""
        if self._ended:
            return []
        try:
            assert program.before_restart is not None
            program.before_restart(restarts.count)
        except OSError as error:
            self._log.warning(f"Track ids may repeat after this restart: {error}")
        process = ExecuteProcess(cmd=command, prefix="", **self._process_options(program, restarts))
        self._started.append(process)
        return [process]


def launch_description(launch_file: str, arguments: Arguments, plan: Plan) -> LaunchDescription:
    """Declare the arguments and start the plan, in a scope of their own so that no default reaches other files."""

    def start(context: LaunchContext) -> list[Any]:
        return _Supervisor(Scope(dict(context.launch_configurations), is_included(launch_file, sys.argv))).start(plan)

    declared = [
        DeclareLaunchArgument(name, default_value=default, description=text)
        for name, (default, text) in arguments.items()
    ]
    return LaunchDescription([GroupAction([*declared, OpaqueFunction(function=start)])])
