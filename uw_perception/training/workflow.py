"""Set a run up, new or resumed, and see it through."""

from __future__ import annotations

import contextlib
import dataclasses
import fcntl
import logging
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import Tensor

from uw_perception.core.errors import ConfigError, TrainingError
from uw_perception.networks.model_file import open_model
from uw_perception.training import plots, validation
from uw_perception.training.checkpoint import FILE_NAME, RunState
from uw_perception.training.data.dataset import DataOptions, Dataset, describe, load_dataset
from uw_perception.training.data.samples import fingerprint
from uw_perception.training.distributed import ProcessGroup, process_group, tuned_for_training
from uw_perception.training.initialization import choose_architecture, starting_network
from uw_perception.training.loader import BatchLoader
from uw_perception.training.recipe import RANDOM, Recipe
from uw_perception.training.step import TrainingStep
from uw_perception.training.trainer import BEST, Trainer

log = logging.getLogger(__name__)

DEFAULT_IMAGE_SIZE, MIN_IMAGE_SIZE = 640, 64


class Display(Protocol):
    def reading(self, frames: int | None) -> Callable[[], object]:
        """Returns what to call after each frame."""

    def training(self, share: float) -> Callable[[float], object]:
        """Given how far the run already is, returns what to tell of its progress."""

    def close(self) -> None:
        """Take the bar away."""


def new_run(recipe: Recipe, data: DataOptions) -> RunState:
    start = None if recipe.start == RANDOM else open_model(recipe.start)
    size = recipe.image_size or (start.image_size if start else DEFAULT_IMAGE_SIZE)
    if size < MIN_IMAGE_SIZE:
        raise ConfigError(f"image_size must be at least {MIN_IMAGE_SIZE} for training, not {size}.")
    return RunState(dataclasses.replace(recipe, image_size=size), data, choose_architecture(recipe, start))


@contextlib.contextmanager
def _own(folder: Path, resuming: bool) -> Iterator[None]:
    """Keep other runs out of the folder, and clear away what a killed one was writing."""
    handle = os.open(folder, os.O_RDONLY)
    try:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise ConfigError(f"Another run is writing to {folder}.") from None
        if not resuming and any(not entry.name.startswith(".") for entry in folder.iterdir()):
            remedy = "Continue it with --resume, or choose" if (folder / FILE_NAME).exists() else "Choose"
            raise ConfigError(f"{folder} is not empty, and a run is never overwritten. {remedy} another --out.")
        for partial in folder.glob(".partial-*"):
            shutil.rmtree(partial)
        yield
    finally:
        os.close(handle)


def _make_step(
    state: RunState, tensors: dict[str, Tensor] | None, dataset: Dataset, processes: ProcessGroup, compiled: bool
) -> tuple[BatchLoader, TrainingStep]:
    checksum = fingerprint([*dataset.train, *dataset.valid])
    if tensors and (checksum, processes.count) != (state.fingerprint, state.processes):
        cause = (
            "The images or labels have changed"
            if checksum != state.fingerprint
            else f"This run used {state.processes} processes"
        )
        raise ConfigError(f"{cause}, so it cannot continue. Start a new run from its {BEST} with --model.")
    state.fingerprint, state.processes = checksum, processes.count
    torch.manual_seed(state.recipe.seed)
    start = None if tensors or state.recipe.start == RANDOM else open_model(state.recipe.start)
    network, origin = starting_network(state.architecture, dataset.class_names, start)
    loader = BatchLoader(dataset, state.recipe, max(network.strides), processes)
    step = TrainingStep(network, state.recipe, loader, processes, compiled=compiled)
    if tensors:
        step.restore(tensors)
    log.info("%s", f"Resuming after step {state.progress.step}." if tensors else origin)
    height, width = loader.canvas_hw
    log.info(
        "Training on %d × %s, in batches of %d at %d×%d.",
        processes.count,
        processes.device,
        loader.batch,
        width,
        height,
    )
    return loader, step


def train(
    folder: Path, state: RunState, tensors: dict[str, Tensor] | None, display: Display, *, device: str, compiled: bool
) -> dict[str, Any] | None:
    """Run to the end. `tensors` are the checkpoint's when resuming. The leading process returns the final metrics."""
    with contextlib.ExitStack() as stack:
        processes = stack.enter_context(process_group(device))
        folder.mkdir(parents=True, exist_ok=True)
        if processes.leads:
            stack.enter_context(_own(folder, resuming=tensors is not None))
        stack.enter_context(tuned_for_training(processes.device))
        dataset = load_dataset(state.data, state.recipe.image_size, folder, display.reading)
        display.close()
        loader, step = _make_step(state, tensors, dataset, processes, compiled)
        trainer = Trainer(folder, state, dataset, loader, step, processes)
        if processes.leads and not tensors:
            trainer.save()
            shown, rest = describe(dataset)
            log.info("%s", "\n".join(shown + [f"  … dataset.txt lists the other {len(rest)}."] * bool(rest)))
            (folder / "dataset.txt").write_text("\n".join(shown + rest) + "\n", "utf-8", "replace")
            plots.draw_batch(folder, loader, dataset.class_names, mosaic=state.recipe.mosaic_share > 0)
        try:
            trainer.run(display.training(state.progress.step / (state.recipe.epochs * loader.steps_per_epoch)))
        except torch.OutOfMemoryError as error:
            raise TrainingError(
                f"The GPU has too little memory for batches of {loader.batch}. Start again with a smaller --batch."
            ) from error
        display.close()
        log.info("Training ended %s.", state.progress.ended)
        return validation.finish(folder / BEST, dataset, str(processes.device)) if processes.leads else None
