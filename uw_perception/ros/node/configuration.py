"""The settings that were requested of the node, those that serve frames, and the loading that brings them together."""

from __future__ import annotations

import concurrent.futures
import dataclasses
import functools
import threading
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from uw_perception.core.defaults import THRESHOLDS
from uw_perception.core.errors import ConfigError
from uw_perception.inference.detector import Detector
from uw_perception.inference.devices import free_device_memory
from uw_perception.inference.postprocess import Thresholds
from uw_perception.networks.model_file import is_ultralytics_file, open_model
from uw_perception.ros.settings import PARAMETERS, Settings
from uw_perception.system.tasks import EXIT_SECONDS, Task

Sizes = Collection[tuple[int, int]]


def _load(network: Mapping[str, Any], sizes_wh: Sizes) -> Detector:
    detector = Detector.load(**network)
    for width, height in sizes_wh:
        detector(np.zeros((height, width, 3), np.uint8))
    return detector


class Configuration:
    """The node's settings: `requested` is what the parameters say, and `serving` is what frames get.

    They differ only in the network and its classes, while that loads. Any thread may read; only one may call.
    """

    def __init__(self, settings: Settings) -> None:
        self.requested = self.serving = settings
        self._detector: Detector | None = None
        self._task: Task[Detector] | None = None
        self._task_network: dict[str, Any] = {}
        self._dropped_one = False

    @property
    def detector(self) -> Detector:
        """The detector that serves, between `load` and `unload`."""
        assert self._detector is not None
        return self._detector

    @property
    def loading(self) -> str:
        """The model that is waited for, or nothing."""
        return "" if self.requested == self.serving else self.requested.model

    def _serve(self, detector: Detector, settings: Settings) -> None:
        detector.thresholds = Thresholds(**settings.values(*THRESHOLDS))
        self._detector, self.serving = detector, settings

    def _start_loading(self, sizes_wh: Sizes) -> Task[Detector]:
        self._task_network = self.requested.network
        self._task = Task(functools.partial(_load, self._task_network, sizes_wh), "uw-load")
        return self._task

    def load(self, stopping: threading.Event) -> None:
        """Load the requested model, and wait for it unless `stopping` is set."""
        task = self._start_loading(())
        while not task.wait(0.05):
            if stopping.is_set():
                raise concurrent.futures.CancelledError
        self._task = None
        self._serve(task.result(), self.requested)

    def unload(self) -> None:
        """Drop the model, and any that is loading."""
        if self._task is not None:
            self._task.cancel()
            self._task.wait(EXIT_SECONDS)
        self._detector, self._task, self.serving = None, None, self.requested
        free_device_memory()

    def request(self, values: Mapping[str, Any]) -> None:
        """Accept all of these values or, raising the reason, none. What needs no loading serves at once."""
        wanted = dataclasses.replace(self.requested, **values)
        changed = [name for name, value in values.items() if value != getattr(self.requested, name)]
        if self._detector is None:
            self.requested = self.serving = wanted
            return
        if fixed := [name for name in changed if not PARAMETERS[name].live]:
            raise ConfigError(
                f"{fixed[0]} can change only while the node is unconfigured: deactivate and clean up first."
            )
        if "model" in changed and wanted.model != self.serving.model and not is_ultralytics_file(wanted.model):
            open_model(wanted.model)  # what takes no time to check is refused at once
        for_this_network = "classes" in changed and wanted.network == self.serving.network
        self._serve(self._detector, wanted if for_this_network else wanted.with_network_of(self.serving))
        self.requested = wanted

    def converge(self, sizes_wh: Sizes) -> None:
        """Take one step towards the last request, without waiting. A new model is warmed up for these frame sizes.

        If the request cannot be met, it is withdrawn and the reason is raised.
        """
        try:
            self._converge(sizes_wh)
        except Exception:
            self.requested = self.serving
            raise

    def _converge(self, sizes_wh: Sizes) -> None:
        if self._dropped_one:  # a step later, when no frame or traceback holds it
            self._dropped_one = False
            free_device_memory()
        if (task := self._task) is not None:
            if self._task_network != self.requested.network:
                task.cancel()
            if task.wait(0):  # even a cancelled one is waited for, as two loads may not fit the device
                self._task, self._dropped_one = None, True
                if not task.cancelled:
                    self._serve(task.result(), self.requested)
        if self.requested.network != self.serving.network:
            if self._task is None:
                self._start_loading(sizes_wh)
        elif self.requested != self.serving:
            self._serve(self.detector, self.requested)
