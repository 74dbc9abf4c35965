"""Where a run's data is, and how to read it, as the checkpoint stores it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from uw_perception.core.errors import ConfigError
from uw_perception.core.tile_setting import OFF
from uw_perception.system.files import PathLike

ALL = "all"
MAX_WEIGHT = 100


@dataclass(frozen=True)
class TrainingSet:
    """One source of training pictures.

    Attributes:
        data: Labelled footage, as for `evaluate`, with its `labels`, `topic`, `truth_topic` and `match`.
        weight: How often each of its pictures is seen in an epoch. It is 1, or less for a large background.
        absent: The classes that are in none of its pictures, or `all` for every class that it has no box of. Any other
            class that it has no box of may be there, unlabelled.
        background: It has no labels, and shows no animal of any class.
    """

    data: PathLike
    labels: PathLike | None = None
    topic: str | None = None
    truth_topic: str | None = None
    match: str = "auto"
    weight: float | None = None
    absent: Sequence[str] = ()
    background: bool = False

    def __post_init__(self) -> None:
        if self.weight is not None and not 0 < self.weight <= MAX_WEIGHT:
            raise ConfigError(f"The weight of {self.data} must be above 0 and at most {MAX_WEIGHT}, not {self.weight}.")
        if self.background and (self.labels or self.truth_topic):
            raise ConfigError(f"{self.data} is background, so it takes no labels. Put them after their own --data.")
        if isinstance(self.absent, str):
            object.__setattr__(self, "absent", (self.absent,))


@dataclass(frozen=True)
class DataOptions:
    """A run's sets, and the options that they share.

    `unboxed_too` gives an output even to a listed class that has no box, as runs of checkpoint format 1 did.
    `tiles` is `off` for a checkpoint that does not name it.
    """

    sets: Sequence[TrainingSet]
    class_map: Mapping[str, str] = field(default_factory=dict)
    classes: Sequence[str] = ()
    unboxed_too: bool = False
    tiles: str = OFF
