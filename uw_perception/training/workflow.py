"""`train`: set a run up, new or resumed, and see it through."""

from __future__ import annotations

import contextlib
import dataclasses
import logging
import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import torch
from torch import Tensor

from uw_perception.core.errors import ConfigError, TrainingError
from uw_perception.core.tile_setting import AUTO, parse_tiles
from uw_perception.evaluation import EvaluationResult
from uw_perception.inference.tiles.sizing import PROVENANCE_KEY
from uw_perception.networks.members import load_members
from uw_perception.networks.model_file import open_model
from uw_perception.networks.network import Network, load_network, save_network
from uw_perception.system.files import PathLike, partial_name
from uw_perception.system.outputs import Manifest, locked_folder
from uw_perception.training import kept_classes, plots, validation
from uw_perception.training.checkpoint import FILE_NAME, RunState, load_checkpoint
from uw_perception.training.data.cutting import commonest_tile
from uw_perception.training.data.dataset import Dataset, box_counts, load_dataset
from uw_perception.training.data.options import DataOptions, TrainingSet
from uw_perception.training.data.samples import fingerprint
from uw_perception.training.data.summary import describe
from uw_perception.training.distributed import ProcessGroup, process_group, tuned_for_training
from uw_perception.training.initialization import choose_architecture, starting_network
from uw_perception.training.loader import BatchLoader
from uw_perception.training.recipe import RANDOM, Recipe, load_recipe
from uw_perception.training.step import TrainingStep
from uw_perception.training.trainer import BEST, LAST, Trainer

log = logging.getLogger(__name__)

DEFAULT_IMAGE_SIZE, MIN_IMAGE_SIZE = 640, 64
RUN_FILES = (FILE_NAME, BEST, LAST, kept_classes.KEPT, "batch.jpg", "curves.csv", "curves.png", "dataset.txt")

Data = PathLike | TrainingSet | Sequence[PathLike | TrainingSet]


@dataclasses.dataclass(frozen=True)
class TrainingResult:
    """A finished run.

    Attributes:
        model: The best model's file.
        history: A row of `curves.csv` for each epoch.
        evaluations: That model's scores on each set's validation images, by the set's name. Their `metrics["doubt"]`
            says if they are no measure of it. Under torchrun, only the first process has them.
    """

    model: Path
    history: tuple[Mapping[str, float], ...]
    evaluations: Mapping[str, EvaluationResult]

    @property
    def evaluation(self) -> EvaluationResult | None:
        """The first set's scores."""
        return next(iter(self.evaluations.values()), None)


class Display(Protocol):
    """What is told of a run's progress. These methods themselves show nothing."""

    def reading(self, frames: int | None) -> Callable[[], object]:
        """Return what to call after each frame of the data."""
        return lambda: None

    def training(self, share: float) -> Callable[[float], object]:
        """Given how far the run already is, from 0 to 1, return what to call with its progress."""
        return lambda _: None

    def close(self) -> None:
        """End the present phase's display."""
        return


class _NoDisplay(Display):
    pass


def _new_run(recipe: Recipe, data: DataOptions) -> RunState:
    """The state of a run that has not read its data, on which its architecture may yet depend."""
    start = None if recipe.start == RANDOM else open_model(recipe.start)
    size = recipe.image_size or (start.image_size if start else DEFAULT_IMAGE_SIZE)
    if size < MIN_IMAGE_SIZE:
        raise ConfigError(f"image_size must be at least {MIN_IMAGE_SIZE} for training, not {size}.")
    with torch.random.fork_rng([]):
        architecture = choose_architecture(recipe, load_members(start)[0].network if start else None)
    return RunState(dataclasses.replace(recipe, image_size=size), data, architecture)


def _absolute(path: PathLike) -> str:
    return os.path.abspath(path) if os.path.exists(path) else str(path)


def _sets(data: Data | None, background: Sequence[PathLike], **options: Any) -> list[TrainingSet]:
    """The sets with absolute paths, those with labels first. `options` belong to a single one."""
    given = [] if data is None else [data] if isinstance(data, (str, os.PathLike, TrainingSet)) else list(data)
    options = {name: value for name, value in options.items() if value not in (None, "auto")}
    if options and len(given) > 1:
        raise ConfigError(f"With several sets, give {', '.join(options)} for each in its own TrainingSet.")
    sets = [dataclasses.replace(one if isinstance(one, TrainingSet) else TrainingSet(one), **options) for one in given]
    sets += [
        TrainingSet(one, background=True)
        for one in ([background] if isinstance(background, (str, os.PathLike)) else background)
    ]
    return [
        dataclasses.replace(one, data=_absolute(one.data), labels=one.labels and _absolute(one.labels))
        for one in sorted(sets, key=lambda one: one.background)
    ]


def _resumed(state: RunState, recipe: str | None, given: Mapping[str, Any], sets: Sequence[TrainingSet]) -> RunState:
    """The checkpoint's state, checked against what is asked for now.

    The checkpoint's settings hold. The first command may be repeated, and the data may have moved.
    """
    if recipe:
        asked = dataclasses.asdict(load_recipe(recipe, given))
        given = {name: value for name, value in asked.items() if value or name != "image_size"}
    settings = dataclasses.asdict(state.recipe)
    if unknown := given.keys() - settings:
        raise ConfigError(f"A recipe has no {', '.join(sorted(unknown))}.")
    for name, value in given.items():
        if name not in ("start", "architecture", "keep_classes") and value != settings[name]:
            raise ConfigError(
                f"This run has {name} {settings[name]}, which cannot change. Start a new run from its model."
            )
    if sets and len(sets) != len(state.data.sets):
        raise ConfigError(f"This run has {len(state.data.sets)} sets. Give them all in their order, or none.")
    moved = [
        dataclasses.replace(old, data=new.data, labels=new.labels or old.labels)
        for old, new in zip(state.data.sets, sets or state.data.sets, strict=True)
    ]
    return dataclasses.replace(state, data=dataclasses.replace(state.data, sets=moved))


@contextlib.contextmanager
def _run_folder(path: Path, resuming: bool) -> Iterator[None]:
    """Keep other runs out of the folder, and clear away what a killed one was writing."""
    with locked_folder(path) as folder:
        if not resuming and any(not entry.name.startswith(".") for entry in folder.iterdir()):
            remedy = "Continue it with --resume, or choose" if (folder / FILE_NAME).exists() else "Choose"
            raise ConfigError(f"{path} is not empty, and a run is never overwritten. {remedy} another --out.")
        for scratch in folder.glob(f"{validation.SCRATCH_PREFIX}{'?' * 8}"):
            shutil.rmtree(scratch)
        for name in RUN_FILES:
            partial_name(folder / name).unlink(missing_ok=True)
        yield


def _mark(folder: Path, state: RunState, *, partial: bool) -> None:
    reports = [name for number in range(len(state.data.sets)) for name in validation.report_names(number + 1)]
    Manifest("train", dict.fromkeys([*RUN_FILES, *reports]), partial).write(folder)


def _first_network(state: RunState, dataset: Dataset, folder: Path | None) -> Network:
    """A new run's network. The start's classes that are to be kept are set aside in the leading process's `folder`."""
    start = None if state.recipe.start == RANDOM else open_model(state.recipe.start)
    members = load_members(start) if start else []
    nearest = kept_classes.nearest_member(members, dataset) if members else None
    state.architecture = choose_architecture(state.recipe, nearest)
    torch.manual_seed(state.recipe.seed)
    network, taken = starting_network(state.architecture, dataset.class_names, nearest)
    log.info("%s", f"Starting from {start.name}: {taken}." if start else "Starting from random weights.")
    if (
        start
        and state.recipe.keep_classes
        and (names := kept_classes.classes_to_keep(start, dataset, state.data.class_map))
    ):
        state.kept_classes = names
        if folder:
            kept_classes.set_aside(start, members, names, network, folder)
        log.info(
            "The data cannot teach %.200s, so %s stays in the model for them, and detecting takes longer. "
            "--no-keep-classes drops them.",
            ", ".join(names),
            start.name,
        )
        if state.recipe.image_size != start.image_size:
            log.warning("It will run at the image size %d, not its own %d.", state.recipe.image_size, start.image_size)
    return network


def _record_tile(path: Path, tile: int) -> None:
    """Say in a model file which tiles it was trained on, so that `auto` looks for animals at that scale."""
    model = open_model(path)
    if PROVENANCE_KEY not in model.provenance:
        provenance = model.provenance | {PROVENANCE_KEY: tile}
        save_network(load_network(model), path, image_size=model.image_size, provenance=provenance)


def _finish(folder: Path, state: RunState, dataset: Dataset, device: str) -> dict[str, dict[str, Any]]:
    """Complete the model files, and report on the best. A run that was finished before may be finished again."""
    if tile := commonest_tile(dataset.train):
        for name in (LAST, BEST):
            _record_tile(folder / name, tile)
    best = open_model(folder / BEST)
    if "members" not in best.architecture and box_counts(dataset.valid).total() >= validation.INT8_MIN_BOXES:
        validation.add_int8_ranges(best.path, dataset, max(state.progress.history, key=lambda row: row["map50_95"]))
    for name in (LAST, BEST) if state.kept_classes else ():
        kept_classes.join(folder / name, open_model(folder / kept_classes.KEPT))
    return validation.report(best.path, dataset, device)


def _make_step(
    folder: Path,
    state: RunState,
    tensors: dict[str, Tensor] | None,
    dataset: Dataset,
    processes: ProcessGroup,
    compiled: bool,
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
    if tensors:
        network = Network(state.architecture, dataset.class_names)
    else:
        network = _first_network(state, dataset, folder if processes.leads else None)
    loader = BatchLoader(dataset, state.recipe, network.padding, processes)
    step = TrainingStep(network, state.recipe, loader, processes, compiled=compiled)
    if tensors:
        step.restore(tensors)
        log.info("Resuming after step %d.", state.progress.step)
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


def _train(
    folder: Path, state: RunState, tensors: dict[str, Tensor] | None, display: Display, device: str, compiled: bool
) -> dict[str, dict[str, Any]]:
    """Run to the end. `tensors` are the checkpoint's when resuming. The leading process returns each set's metrics."""
    with contextlib.ExitStack() as stack:
        processes = stack.enter_context(process_group(device))
        if processes.leads:
            stack.enter_context(_run_folder(folder, resuming=tensors is not None))
        folder.mkdir(parents=True, exist_ok=True)
        stack.enter_context(tuned_for_training(processes.device))
        stack.enter_context(torch.random.fork_rng([processes.device] * (processes.device.type == "cuda")))
        dataset = load_dataset(state.data, state.recipe.image_size, folder, display.reading)
        display.close()
        loader, step = _make_step(folder, state, tensors, dataset, processes, compiled)
        trainer = Trainer(folder, state, dataset, loader, step, processes)
        if processes.leads:
            _mark(folder, state, partial=True)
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
        if not processes.leads:
            return {}
        metrics = _finish(folder, state, dataset, str(processes.device))
        _mark(folder, state, partial=False)
        return metrics


def train(
    data: Data | None,
    out: PathLike,
    *,
    background: Sequence[PathLike] = (),
    resume: bool = False,
    recipe: str | None = None,
    model: PathLike | None = None,
    labels: PathLike | None = None,
    topic: str | None = None,
    truth_topic: str | None = None,
    match: str = "auto",
    class_map: Mapping[str, str] | None = None,
    classes: Sequence[str] = (),
    tiles: str | int | None = None,
    device: str = "auto",
    compiled: bool = False,
    display: Display | None = None,
    **settings: Any,
) -> TrainingResult:
    """Train a detector in the new folder `out`, or with `resume` continue the run there.

    Args:
        data: Labelled footage, as for `evaluate`, or a list of sets. To resume, it is needed only if it has moved.
        background: Footage that shows no animal of any class.
        recipe: A recipe's name or YAML file.
        model: The starting weights: a shipped model's name, a file, or `random`.
        labels, topic, truth_topic, match, class_map, classes: As the options of the same names.
        tiles: `auto`, the default, cuts large pictures with small boxes into tiles; or `off`, or a tile's side.
        compiled: Compile the network first, which takes minutes and pays on a GPU.
        display: What to tell of the progress.
        settings: Keys of the recipe, such as `epochs`, `minutes` and `batch`, which override it.
    """
    folder, single = (
        Path(out).expanduser(),
        {"labels": labels, "topic": topic, "truth_topic": truth_topic, "match": match},
    )
    sets = _sets(data, background, **single)
    given = settings | ({"start": str(model)} if model else {})
    tensors = None
    if resume:
        state, tensors = load_checkpoint(folder)
        state = _resumed(state, recipe, given, sets or _sets(state.data.sets, (), labels=labels))
        if tiles is not None and parse_tiles(tiles) != state.data.tiles:
            raise ConfigError(
                f"This run has tiles {state.data.tiles}, which cannot change. Start a new run from its model."
            )
    elif all(one.background for one in sets):
        raise ConfigError("Give the labelled images with --data, or continue a run with --resume.")
    else:
        options = DataOptions(sets, dict(class_map or {}), classes, tiles=parse_tiles(AUTO if tiles is None else tiles))
        state = _new_run(load_recipe(recipe or "default", given), options)
    metrics = _train(folder, state, tensors, display or _NoDisplay(), device, compiled)
    evaluations = {name: EvaluationResult.of(one) for name, one in metrics.items()}
    return TrainingResult(folder / BEST, tuple(state.progress.history), evaluations)
