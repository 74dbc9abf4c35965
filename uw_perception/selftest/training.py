"""Take a few real training steps on the synthetic dive."""

from __future__ import annotations

import math
import tempfile
import time
from pathlib import Path

import torch

from uw_perception.networks.members import load_members
from uw_perception.networks.model_file import open_model
from uw_perception.training.data.dataset import Dataset, load_dataset
from uw_perception.training.data.options import DataOptions, TrainingSet
from uw_perception.training.distributed import ProcessGroup, process_group, tuned_for_training
from uw_perception.training.initialization import starting_network
from uw_perception.training.loader import BatchLoader
from uw_perception.training.recipe import make_recipe
from uw_perception.training.step import EAGER_UPDATES, TrainingStep, uses_graphs

STEPS, BATCH, IMAGE_SIZE = 10, 4, 320
GRAPH_TOLERANCE = 0.15  # a GPU's sums come in no fixed order, and steps make much of small differences
_WARMUP = 0.2


def _losses(model: str, dataset: Dataset, processes: ProcessGroup, *, graphs: bool) -> tuple[list[float], float]:
    """Each step's loss on one repeated batch, and the images a second once the graphs are captured."""
    torch.manual_seed(0)
    start, recipe = load_members(open_model(model))[0].network, make_recipe({"image_size": IMAGE_SIZE, "batch": BATCH})
    network, _ = starting_network(start.architecture, dataset.class_names, start)
    loader = BatchLoader(dataset, recipe, network.padding, processes)
    step, batch = TrainingStep(network, recipe, loader, processes, graphs=graphs), loader.prepare(0, mosaic=True)
    losses, ends = [], []
    for number in range(STEPS):
        step.optimizer.schedule(0, _WARMUP, number)
        step(batch, update=True)
        losses.append(float(step.totals.sum()))
        step.totals.zero_()
        ends.append(time.perf_counter())
    return losses, BATCH * (STEPS - 1 - EAGER_UPDATES) / (ends[-1] - ends[EAGER_UPDATES])


def check_training(model: str, device: str) -> tuple[str, list[str]]:
    """What the steps did, and what is wrong with that. On a GPU, graphed steps are compared with eager ones."""
    with (
        process_group(device) as processes,
        tuned_for_training(processes.device),
        tempfile.TemporaryDirectory() as folder,
    ):
        dataset = load_dataset(
            DataOptions([TrainingSet("synthetic")]), IMAGE_SIZE, Path(folder), lambda _: lambda: None
        )
        losses, rate = _losses(model, dataset, processes, graphs=True)
        text = f"the loss went from {losses[0]:.2f} to {losses[-1]:.2f} in {STEPS} steps"
        faults = [] if math.isfinite(sum(losses)) and losses[-1] < losses[0] else ["The loss does not fall"]
        if uses_graphs(processes.device):
            eager = _losses(model, dataset, processes, graphs=False)[0][-1]
            text += f" (without CUDA graphs, to {eager:.2f})"
            if not math.isclose(losses[-1], eager, rel_tol=GRAPH_TOLERANCE):
                faults.append("CUDA graphs change the result")
    return f"{text}; {rate:.1f} images a second at {IMAGE_SIZE} pixels", faults
