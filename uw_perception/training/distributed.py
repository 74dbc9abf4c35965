"""This process's place among those that `torchrun` started, if it did."""

from __future__ import annotations

import contextlib
import datetime
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import distributed

from uw_perception.core.errors import UnsupportedError
from uw_perception.inference.devices import resolve_device


@dataclass(frozen=True)
class ProcessGroup:
    """This process's device, and its rank among the `count` that train together."""

    device: torch.device
    rank: int = 0
    count: int = 1

    @property
    def leads(self) -> bool:
        """Whether this is the first process, which alone validates and writes files."""
        return self.rank == 0

    def from_leader(self, value: Any) -> Any:
        """The first process's `value`."""
        box = [value]
        if self.count > 1:
            distributed.broadcast_object_list(box, device=torch.device("cpu"))
        return box[0]

    def copy_from_leader(self, tensors: Iterable[torch.Tensor]) -> None:
        """Overwrite the tensors with the first process's."""
        if self.count > 1:
            for tensor in tensors:
                leaders = tensor.to("cpu", copy=True).contiguous()
                distributed.broadcast(leaders, 0)
                tensor.copy_(leaders)

    def average(self, values: torch.Tensor) -> torch.Tensor:
        """Replace `values` by their mean over the processes."""
        if self.count > 1:
            distributed.all_reduce(values)
            values /= self.count
        return values


@contextlib.contextmanager
def process_group(device_name: str) -> Iterator[ProcessGroup]:
    """Choose this process's device, and join the others that `torchrun` started."""
    device, count = torch.device(resolve_device(device_name)), int(os.environ.get("WORLD_SIZE", 1))
    if device.type == "cuda":
        device = torch.device(resolve_device(f"cuda:{os.environ['LOCAL_RANK']}")) if count > 1 else device
        torch.cuda.set_device(device)
    if count == 1:
        yield ProcessGroup(device)
        return
    if not distributed.is_available():
        raise UnsupportedError(
            f"torch {torch.__version__} was built without torch.distributed. Train without torchrun."
        )
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
    distributed.init_process_group(backend, timeout=datetime.timedelta(hours=2))  # the others wait out validation
    try:
        yield ProcessGroup(device, distributed.get_rank(), count)
    finally:
        distributed.destroy_process_group()


@contextlib.contextmanager
def tuned_for_training(device: torch.device) -> Iterator[None]:
    """On a GPU, run the block on a stream that can be captured, with cuDNN's fastest kernels."""
    if device.type != "cuda":
        yield
        return
    before, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, True
    try:
        with torch.cuda.stream(torch.cuda.Stream()):
            yield
    finally:
        torch.backends.cudnn.benchmark = before
