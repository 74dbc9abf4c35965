"""This process's place among those that `torchrun` started, if it did."""

from __future__ import annotations

import contextlib
import datetime
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import distributed

from uw_perception.inference.hardware import resolve_device


@dataclass(frozen=True)
class Processes:
    device: torch.device
    rank: int = 0
    count: int = 1

    @property
    def leads(self) -> bool:
        """Only the leader validates and writes files."""
        return self.rank == 0

    def from_leader(self, value: Any) -> Any:
        box = [value]
        if self.count > 1:
            distributed.broadcast_object_list(box, device=torch.device("cpu"))
        return box[0]

    def mean(self, values: torch.Tensor) -> torch.Tensor:
        values = values.to("cpu", copy=True)
        if self.count > 1:
            distributed.all_reduce(values)
        return values / self.count


@contextlib.contextmanager
def joined(device_name: str) -> Iterator[Processes]:
    device, count = torch.device(resolve_device(device_name)), int(os.environ.get("WORLD_SIZE", 1))
    if device.type == "cuda":
        device = torch.device(resolve_device(f"cuda:{os.environ['LOCAL_RANK']}")) if count > 1 else device
        torch.cuda.set_device(device)
    if count == 1:
        yield Processes(device)
        return
    os.environ["TORCH_NCCL_ASYNC_ERROR_HANDLING"] = "0"  # its watchdog breaks a graph capture
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
    distributed.init_process_group(backend, timeout=datetime.timedelta(hours=2))  # the others wait out validation
    try:
        yield Processes(device, distributed.get_rank(), count)
    finally:
        distributed.destroy_process_group()
