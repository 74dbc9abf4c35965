"""One training step: paint, forward, loss, backward, update. The same code runs eagerly on a CPU and in CUDA graphs."""

from __future__ import annotations

import collections
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor, nn

from uw_perception.networks.network import Network
from uw_perception.training.assigner import Targets
from uw_perception.training.feed import Batch, Feed
from uw_perception.training.loss import TERMS, DetectionLoss
from uw_perception.training.optimising import Optimiser
from uw_perception.training.painting import paint
from uw_perception.training.processes import Processes
from uw_perception.training.recipe import Recipe

EAGER_CALLS = 12  # DistributedDataParallel needs 11 before a capture


class Graphs:
    """Calls a function eagerly at first, and from then on replays its graph. All of those calls do real work."""

    def __init__(self) -> None:
        self._calls: collections.Counter[Hashable] = collections.Counter()
        self._graphs: dict[Hashable, torch.cuda.CUDAGraph] = {}
        self._pool = torch.cuda.graph_pool_handle()  # shared, as nothing that a graph allocates outlives its replay

    def __call__(self, key: Hashable, function: Callable[[], None]) -> None:
        self._calls[key] += 1
        if self._calls[key] == 1 or self._calls.total() <= 2 * EAGER_CALLS:
            function()
            return
        if key not in self._graphs:
            self._graphs[key] = torch.cuda.CUDAGraph()
            with torch.cuda.graph(
                self._graphs[key], self._pool, torch.cuda.current_stream(), capture_error_mode="thread_local"
            ):
                function()
        self._graphs[key].replay()


def _to_device(network: Network, device: torch.device) -> None:
    network.to(device).train()
    for name, parameter in network.named_parameters():
        parameter.requires_grad_(".dfl." not in name)
        if parameter.ndim == 4 and parameter.shape[1] > 1:  # depthwise kernels train faster as they are
            parameter.data = parameter.data.contiguous(memory_format=torch.channels_last)


class Step:
    """On a GPU, make and use it under a stream other than the default, which cannot be captured."""

    def __init__(
        self, network: Network, recipe: Recipe, feed: Feed, processes: Processes, *, compiled: bool = False
    ) -> None:
        device = processes.device
        _to_device(network, device)
        self.network, self._feed, self._device = network, feed, device
        self._images_per_step = feed.batch * processes.count
        self.accumulate = max(1, round(recipe.nominal_batch / self._images_per_step))
        decay = recipe.weight_decay * (
            self._images_per_step * self.accumulate / recipe.nominal_batch if recipe.nominal_batch else 1
        )
        self.optimiser = Optimiser(network, recipe, decay)
        self.loss = DetectionLoss(recipe.box_loss, feed.canvas_hw, network.strides).to(device)
        self.totals = torch.zeros(len(TERMS), device=device)
        self._forward: Any = network
        if compiled:  # Inductor's layout pass would turn LarK's depthwise branches channels-last
            self._forward = torch.compile(network, dynamic=False, options={"layout_optimization": False})
        if processes.count > 1:
            self._forward = nn.parallel.DistributedDataParallel(self._forward, broadcast_buffers=False)
        on_gpu = device.type == "cuda"
        self._bf16 = on_gpu and torch.cuda.get_device_capability(device)[0] >= 8
        self._run: Callable[[Hashable, Callable[[], None]], None] = (
            Graphs() if on_gpu else lambda _, function: function()
        )
        self._plans: dict[int, list[Tensor]] = {}

    def _backward(self, plan: list[Tensor]) -> None:
        images, labels = paint(self._feed.pixels, plan, self._feed.canvas_hw), plan[-1]
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self._bf16, cache_enabled=False):
            outputs = self._forward(images)
        terms = self.loss(
            outputs["boxes"], outputs["scores"], Targets(labels[:, 0].long(), labels[:, 1].long(), labels[:, 2:])
        )
        (terms.sum() * self._images_per_step).backward()
        self.totals += terms.detach()

    def __call__(self, batch: Batch, *, update: bool) -> None:
        """Add the batch's losses to `totals`. Without `update`, its gradient waits for the next batch's."""
        length = len(batch.plan[-1])
        if length not in self._plans:
            self._plans[length] = [torch.empty_like(part, device=self._device) for part in batch.plan]
        plan = self._plans[length]
        for fixed, part in zip(plan, batch.plan, strict=True):
            fixed.copy_(part, non_blocking=True)
        self._feed.load(batch)
        self._run(length, lambda: self._backward(plan))
        if update:
            self._run("update", self.optimiser.update)

    def _modules(self) -> dict[str, nn.Module]:
        return {"network": self.network, "average": self.optimiser.average, "loss": self.loss}

    def state(self) -> dict[str, Tensor]:
        parts = {name: module.state_dict() for name, module in self._modules().items()} | {
            "optimiser": self.optimiser.state()
        }
        return {f"{part}/{name}": tensor for part, tensors in parts.items() for name, tensor in tensors.items()}

    def restore(self, state: dict[str, Tensor]) -> None:
        parts: dict[str, dict[str, Tensor]] = collections.defaultdict(dict)
        for key, tensor in state.items():
            part, _, name = key.partition("/")
            parts[part][name] = tensor
        for part, module in self._modules().items():
            module.load_state_dict(parts[part])
        self.optimiser.restore(parts["optimiser"])
