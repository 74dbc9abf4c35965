"""Each step's pictures and plan. A step depends only on the seed and its number, so a resumed run continues exactly."""

from __future__ import annotations

import functools
import math
import statistics
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from uw_perception.inference.letterbox import Letterbox
from uw_perception.training.augment.clutter import draw_sprites
from uw_perception.training.augment.parameters import TILES, draw_parameters
from uw_perception.training.augment.transforms import augment
from uw_perception.training.data.dataset import Dataset
from uw_perception.training.distributed import ProcessGroup
from uw_perception.training.recipe import Recipe

RESIDENT_SHARE = 0.4  # of a GPU's free memory
DEFAULT_BATCH = 16


class Batch(NamedTuple):
    """One step's input.

    `source` holds the tiles themselves, or their numbers where the dataset lives on the device.
    """

    source: Tensor
    plan: list[Tensor]


class BatchLoader:
    """Chooses each step's samples and augmentation, and brings their pixels to the device."""

    def __init__(
        self, dataset: Dataset, recipe: Recipe, stride: int, processes: ProcessGroup, resident: bool | None = None
    ) -> None:
        self._samples, self._store, self._recipe, self._processes = dataset.train, dataset.store, recipe, processes
        count, device = len(dataset.train), processes.device
        self._shares = [
            (len(one.train), max(1, round(one.weight * len(one.train)))) for one in dataset.sets if one.train
        ]
        self._partly_labelled = any(sample.unknown for sample in self._samples)
        seen = sum(share for _, share in self._shares)
        # A small dataset gets small batches, or an epoch would be a single step.
        self.batch = recipe.batch or min(DEFAULT_BATCH, max(2, seen // (4 * processes.count)))
        self.steps_per_epoch = math.ceil(seen / (self.batch * processes.count))
        height = statistics.median(sample.size_wh[1] / sample.size_wh[0] for sample in self._samples)
        height *= statistics.mean(recipe.aspect)
        shape_wh = (1, 1) if recipe.square else (1000, max(1, round(1000 * height)))
        self.canvas_hw = Letterbox.fit(shape_wh, recipe.image_size, stride).canvas_hw
        width, height = np.max([sample.stored_wh for sample in self._samples], 0).tolist()
        self._tile_wh = width, height
        self.pixels = torch.empty((self.batch * TILES, height, width, 3), dtype=torch.uint8, device=device)
        if resident is None:
            resident = (
                device.type == "cuda"
                and count * height * width * 3 < RESIDENT_SHARE * torch.cuda.mem_get_info(device)[0]
            )
        self._resident = self._upload(count) if resident else None
        self._sprites = torch.from_numpy(draw_sprites()).to(device) if recipe.clutter else None
        self._order = functools.lru_cache(2)(self._shuffled)

    def _upload(self, count: int) -> Tensor:
        resident = self.pixels.new_empty((count, *self.pixels.shape[1:]))
        for start in range(0, count, 256):
            resident[start : start + 256] = torch.from_numpy(
                self._store.tiles(self._samples[start : start + 256], self._tile_wh)
            )
        return resident

    def _shuffled(self, epoch: int) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """An epoch's samples, each set's as often as its weight says: in their own order, and shuffled into steps."""
        rng, parts, first = np.random.default_rng([self._recipe.seed, epoch]), [], 0
        for size, share in self._shares:
            whole, rest = divmod(share, size)
            parts += [first + np.arange(size)] * whole + ([first + rng.permutation(size)[:rest]] if rest else [])
            first += size
        pool = np.concatenate(parts)
        return pool, np.resize(rng.permutation(pool), (self.steps_per_epoch, self._processes.count, self.batch))

    def prepare(self, step: int, *, mosaic: bool) -> Batch:
        """Make a step's batch on the host. This may run ahead on another thread."""
        epoch, position = divmod(step, self.steps_per_epoch)
        rng = np.random.default_rng([self._recipe.seed, epoch, position + 1, self._processes.rank])
        pool, order = self._order(epoch)
        numbers = pool[rng.integers(len(pool), size=(self.batch, TILES))]
        numbers[:, 0] = order[position, self._processes.rank]
        numbers = (rng.permuted(numbers, axis=1) if mosaic else numbers).ravel()
        samples = [self._samples[number] for number in numbers]
        plan = draw_parameters(
            samples,
            self._recipe,
            rng,
            image_size=self._recipe.image_size,
            canvas_hw=self.canvas_hw,
            mosaic=mosaic,
            partly_labelled=self._partly_labelled,
        )
        arrays = [numbers if self._resident is not None else self._store.tiles(samples, self._tile_wh), *plan]
        tensors = [torch.from_numpy(array) for array in arrays]
        source, *rest = [tensor.pin_memory() for tensor in tensors] if self.pixels.is_cuda else tensors
        return Batch(source, rest)

    def images(self, plan: list[Tensor]) -> Tensor:
        """The loaded batch's augmented images, given its plan on the device."""
        return augment(self.pixels, plan, self.canvas_hw, self._sprites)

    def load(self, batch: Batch) -> None:
        """Fill `pixels`, without waiting for the device."""
        if self._resident is None:
            self.pixels.copy_(batch.source, non_blocking=True)
        else:
            torch.index_select(
                self._resident, 0, batch.source.to(self.pixels.device, non_blocking=True), out=self.pixels
            )
