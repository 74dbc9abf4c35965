"""A run's curves, and the picture of an augmented batch."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch

from uw_perception.core.detections import Detections
from uw_perception.core.frames import Picture
from uw_perception.imaging.annotation import annotate
from uw_perception.imaging.codecs import encode_jpeg
from uw_perception.outputs.reports import chart
from uw_perception.outputs.tables import csv_file
from uw_perception.system.files import atomic_path
from uw_perception.training.loader import BatchLoader
from uw_perception.training.losses.detection import TERMS

_COLUMNS, _MAX_PICTURES, _PICTURE_SIZE = 4, 16, 480


def write_table(folder: Path, history: Sequence[Mapping[str, float]]) -> None:
    """Write `curves.csv`."""
    with atomic_path(folder / "curves.csv") as scratch, csv_file(scratch, list(history[0])) as add:
        for row in history:
            add([float(f"{value:.6g}") if isinstance(value, float) else value for value in row.values()])


def draw_curves(folder: Path, history: Sequence[Mapping[str, float]]) -> None:
    """Write `curves.png`."""
    panels = {
        "Training loss": [f"{term}_loss" for term in TERMS],
        "Validation": ["map50", "map50_95"],
        "Learning rate": ["rate"],
    }
    with chart(11, 3.2) as figure, atomic_path(folder / "curves.png") as scratch:
        for axes, (title, keys) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
            for key in keys:
                axes.plot(
                    [row["epoch"] for row in history],
                    [row[key] for row in history],
                    label=key,
                    marker="." if len(history) < 30 else "",
                )
            axes.set(title=title, xlabel="Epoch", ylim=(0, None))
            axes.legend()
        figure.savefig(scratch, dpi=110)


def draw_batch(folder: Path, loader: BatchLoader, class_names: Sequence[str], *, mosaic: bool) -> None:
    """Write `batch.jpg`, which shows the first augmented batch with its labels."""
    batch = loader.prepare(0, mosaic=mosaic)
    loader.load(batch)
    augmented_batch = loader.images([part.to(loader.pixels.device) for part in batch.plan])[:_MAX_PICTURES]
    labels, pictures = batch.plan[-1].numpy(), []
    for number, pixels in enumerate((augmented_batch.flip(1).permute(0, 2, 3, 1) * 255).to("cpu", torch.uint8).numpy()):
        own = labels[(labels[:, 0] == number) & (labels[:, 4] > 0)]
        boxes = Detections.of(own[:, 2:], own[:, 1], class_names)
        picture = annotate(Picture.of(pixels), boxes, _PICTURE_SIZE, enlarge=True, as_truth=True)
        pictures.append(np.pad(picture, [(2, 2), (2, 2), (0, 0)]))
    pictures += [np.zeros_like(pictures[0])] * (-len(pictures) % _COLUMNS)
    sheet = np.vstack([np.hstack(pictures[start : start + _COLUMNS]) for start in range(0, len(pictures), _COLUMNS)])
    (folder / "batch.jpg").write_bytes(encode_jpeg(sheet))
