"""The loop: steps, validation, checkpoints, and when to stop."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Callable
from pathlib import Path

from uw_perception.core.errors import TrainingError
from uw_perception.networks.network import save_network
from uw_perception.sources.source import map_ahead
from uw_perception.system.files import atomic_path
from uw_perception.training import plots
from uw_perception.training.checkpoint import RunState, save_checkpoint
from uw_perception.training.data.dataset import Dataset
from uw_perception.training.distributed import ProcessGroup
from uw_perception.training.loader import Batch, BatchLoader
from uw_perception.training.losses.detection import TERMS
from uw_perception.training.step import TrainingStep
from uw_perception.training.validation import validate

log = logging.getLogger(__name__)

BEST, LAST = "best.safetensors", "last.safetensors"
CHECK_STEPS = 16  # reading the losses makes the host wait for a GPU
CHECKPOINT_SECONDS = 120
CURVES_SECONDS = 30
MAX_WARMUP_SHARE = 0.3


class Trainer:
    """Takes a run's steps, validates after each epoch, saves checkpoints, and decides when to stop."""

    def __init__(
        self,
        folder: Path,
        state: RunState,
        dataset: Dataset,
        loader: BatchLoader,
        step: TrainingStep,
        processes: ProcessGroup,
    ) -> None:
        self._folder = folder
        self._state = state
        self._dataset = dataset
        self._loader = loader
        self._step = step
        self._processes = processes
        self._recipe, self._progress = state.recipe, state.progress
        self._total_steps = self._recipe.epochs * loader.steps_per_epoch
        self._rate = 0.0
        self._saved_at = self._drawn_at = self._progress.seconds

    def _share(self, step: int) -> float:
        """How far the run has come, by steps or by its time budget, so that the schedule ends with whichever does."""
        by_time = self._progress.seconds / (60 * self._recipe.minutes) if self._recipe.minutes else 0
        return min(1.0, max(step / self._total_steps, by_time))

    def _prepare(self, step: int) -> Batch:
        return self._loader.prepare(step, mosaic=self._share(step) < self._recipe.mosaic_share)

    def _train(self, batch: Batch) -> bool:
        """Take one step, and return whether it updated the weights."""
        progress, share = self._progress, self._share(self._progress.step)
        progress.step += 1
        by_epochs = progress.step / max(1, self._recipe.warmup_epochs * self._loader.steps_per_epoch)
        warmup = min(1.0, max(by_epochs, share / MAX_WARMUP_SHARE))
        self._rate = self._step.optimizer.schedule(share, warmup, progress.updates)
        # Gradients are gathered over more batches as the warm-up goes on, and never across a checkpoint.
        gathered = max(1, round(self._step.accumulate * warmup))
        position = (progress.step - 1) % self._loader.steps_per_epoch + 1
        update = position % gathered == 0 or position == self._loader.steps_per_epoch
        self._step(batch, update=update)
        progress.updates += update
        return update

    def _collect_losses(self) -> None:
        losses = self._processes.average(self._step.totals.to("cpu", copy=True)).tolist()
        self._step.totals.zero_()
        if broken := [term for term, loss in zip(TERMS, losses, strict=True) if not math.isfinite(loss)]:
            self._diverged(f"The {' and '.join(broken)} loss is")
        self._progress.sums = [total + loss for total, loss in zip(self._progress.sums, losses, strict=True)]

    def _diverged(self, what: str) -> None:
        epoch = math.ceil(self._progress.step / self._loader.steps_per_epoch)
        raise TrainingError(
            f"{what} not finite in epoch {epoch}, at the learning rate {self._rate:.2g}: training diverged. "
            f"Start again with a lower `rate` in a recipe file, or a larger --batch. "
            f"The files in {self._folder} are from before."
        )

    def _require_finite_weights(self) -> None:
        weights = [tensor for tensor in self._step.network.state_dict().values() if tensor.is_floating_point()]
        if not math.isfinite(sum(tensor.abs().max() for tensor in weights)):
            self._diverged("The weights are")

    def save(self) -> None:
        self._saved_at = self._progress.seconds
        if self._processes.leads:
            save_checkpoint(self._folder, self._state, self._step.state())

    def _validate(self, epoch: int) -> dict[str, float]:
        provenance = {
            "data": self._dataset.name,
            "start": Path(self._recipe.start).name,
            "epochs": epoch,
            "box_loss": self._recipe.box_loss,
        }
        save_network(
            self._step.optimizer.ema, self._folder / LAST, image_size=self._recipe.image_size, provenance=provenance
        )
        scores = validate(self._folder / LAST, self._dataset, str(self._processes.device))
        if all(scores["map50_95"] > row["map50_95"] for row in self._progress.history):
            with atomic_path(self._folder / BEST) as scratch:
                scratch.write_bytes((self._folder / LAST).read_bytes())
        return scores

    def _end_epoch(self, is_last: bool) -> None:
        progress = self._progress
        epoch, position = divmod(progress.step - 1, self._loader.steps_per_epoch)
        losses = {f"{term}_loss": total / (position + 1) for term, total in zip(TERMS, progress.sums, strict=True)}
        scores = self._processes.from_leader(self._validate(epoch + 1) if self._processes.leads else None)
        progress.history.append(
            {
                "epoch": epoch + 1,
                "seconds": progress.seconds,
                "step_seconds": progress.seconds - progress.validation_seconds,
                "rate": self._rate,
                **losses,
                **scores,
            }
        )
        progress.sums = [0.0] * len(TERMS)
        best = max(progress.history, key=lambda row: row["map50_95"])
        if is_last:
            progress.ended = "after all its epochs" if progress.step == self._total_steps else "with its time budget"
        elif epoch + 1 - best["epoch"] >= self._recipe.patience:
            progress.ended = f"early, with no gain in {self._recipe.patience} epochs"
        log.info(
            "Epoch %d: loss %.3f, validation mAP50 %.1f, mAP50-95 %.1f",
            epoch + 1,
            sum(losses.values()),
            100 * scores["map50"],
            100 * scores["map50_95"],
        )
        if self._processes.leads:
            plots.write_table(self._folder, progress.history)
            if progress.ended or progress.seconds - self._drawn_at > CURVES_SECONDS:
                self._drawn_at = progress.seconds
                plots.draw_curves(self._folder, progress.history)

    def run(self, on_step: Callable[[float], object]) -> None:
        """Train to the end. `on_step` is told how far the run has come, from 0 to 1."""
        progress, started = self._progress, time.monotonic() - self._progress.seconds
        check_steps = CHECK_STEPS if self._processes.device.type == "cuda" else 1
        for batch in map_ahead(
            self._prepare, () if progress.ended else range(progress.step, self._total_steps), workers=2
        ):
            updated = self._train(batch)
            epoch_over = progress.step % self._loader.steps_per_epoch == 0
            if epoch_over or progress.step % check_steps == 0:
                self._collect_losses()
                progress.seconds = self._processes.from_leader(time.monotonic() - started)
                is_last = self._share(progress.step) == 1
                if epoch_over or is_last or (updated and progress.seconds - self._saved_at > CHECKPOINT_SECONDS):
                    self._require_finite_weights()
                    if epoch_over or is_last:
                        self._end_epoch(is_last)
                    self.save()
                    progress.validation_seconds += time.monotonic() - started - progress.seconds
            on_step(self._share(progress.step))
            if progress.ended:
                return
