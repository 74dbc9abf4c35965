"""Small training runs, for the tests of the trainer."""

import torch

from uw_perception.networks.model_file import open_model
from uw_perception.networks.network import load_network
from uw_perception.training.data.dataset import load_dataset
from uw_perception.training.data.options import DataOptions, TrainingSet
from uw_perception.training.distributed import ProcessGroup
from uw_perception.training.initialization import choose_architecture, starting_network
from uw_perception.training.loader import BatchLoader
from uw_perception.training.step import TrainingStep

CPU = ProcessGroup(torch.device("cpu"))
QUICK = ("--image-size", 96, "--batch", 2, "--device", "cpu")


def dataset_at(path, scratch, size=96):
    return load_dataset(DataOptions([TrainingSet(path)]), size, scratch, lambda _: lambda: None)


def make_step(dataset, recipe, processes=CPU, graphs=True, **options):
    torch.manual_seed(0)
    start = None if recipe.start == "random" else load_network(open_model(recipe.start))
    network, _ = starting_network(choose_architecture(recipe, start), dataset.class_names, start)
    loader = BatchLoader(dataset, recipe, 32, processes, **options)
    return loader, TrainingStep(network, recipe, loader, processes, graphs=graphs)


def losses_over(steps, dataset, recipe, processes=CPU, **options):
    (loader, step), losses = make_step(dataset, recipe, processes, **options), []
    for number in range(steps):
        step.optimizer.schedule(0, min(1, (number + 1) / 5), number)
        step(loader.prepare(number % 2, mosaic=True), update=True)
        losses.append(step.totals.sum().item())
        step.totals.zero_()
    return losses
