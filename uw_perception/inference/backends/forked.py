"""Run a back end in a helper process, for a process that was forked from one that had run a network.

Such a child has the thread pools and GPU context of its parent, but not their threads, so its own libraries would hang.
"""

from __future__ import annotations

import functools

from uw_perception.core.frames import Image
from uw_perception.inference.backends.base import Backend, Logits, Runner, Shape
from uw_perception.inference.backends.selection import select
from uw_perception.networks.model_file import ModelFile
from uw_perception.system.subprocesses import HelperProcess

_selected: list[Backend] = []  # in the helper


def start(model: ModelFile, device: str, backend: str, precision: str) -> tuple[str, str, str, int, list[str]]:
    """In the helper, choose the back end, and return what `ForkedBackend` shows of it."""
    chosen, _ = select(model, device, backend, precision, [])
    _selected.append(chosen)
    return chosen.name, chosen.device, chosen.precision, chosen.batch_size, chosen.problems


@functools.lru_cache(maxsize=4)
def _runner(shape: Shape) -> Runner:
    return _selected[0].runner(shape)


def run(shape: Shape, pictures: Image) -> Logits:
    """In the helper, run the first pictures of a batch."""
    runner = _runner(shape)
    runner.canvas[: len(pictures)] = pictures
    return runner.run_first(len(pictures))


class _ForkedRunner(Runner):
    def __init__(self, shape: Shape, helper: HelperProcess) -> None:
        super().__init__(shape)
        self._helper = helper

    def run(self) -> Logits:
        return self.run_first(len(self.canvas))

    def run_first(self, count: int) -> Logits:
        logits: Logits = self._helper.call(f"{__name__}:run", self.shape, self.canvas[:count])
        return logits


class ForkedBackend(Backend):
    """A proxy for the back end that a helper process chooses, with its name, device and precision."""

    def __init__(self, model: ModelFile, device: str, backend: str, precision: str) -> None:
        self._helper = HelperProcess()
        self.name, device, precision, batch_size, problems = self._helper.call(
            f"{__name__}:start", model, device, backend, precision
        )
        super().__init__(model, device, precision)
        self.batch_size, self.problems = batch_size, problems

    def runner(self, shape: Shape) -> Runner:
        return _ForkedRunner(shape, self._helper)
