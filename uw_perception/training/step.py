"""One training step: augment, forward, loss, backward, update. It runs eagerly on a CPU, and in graphs on a GPU."""

from __future__ import annotations

import collections
from collections.abc import Callable, Hashable
from typing import Any

import torch
from torch import Tensor, nn

from uw_perception.inference.graph_pool import Graph, GraphPool
from uw_perception.networks.network import Network
from uw_perception.system.hardware import cpu_features
from uw_perception.training.augment.transforms import known_classes
from uw_perception.training.distributed import ProcessGroup
from uw_perception.training.loader import Batch, BatchLoader
from uw_perception.training.losses.assigner import Targets
from uw_perception.training.losses.detection import TERMS, DetectionLoss
from uw_perception.training.optimizer import Optimizer
from uw_perception.training.recipe import Recipe

EAGER_UPDATES = 3  # in which libraries choose kernels, and the optimiser makes its state


def uses_graphs(device: torch.device) -> bool:
    """Whether steps on this device are captured as CUDA graphs."""
    return device.type == "cuda"


def has_bf16(device: torch.device) -> bool:
    """Whether the device has instructions for bf16. Without them it is slower than fp32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return "avx512_bf16" in cpu_features()


def _to_device(network: Network, device: torch.device) -> None:
    network.to(device).train()
    for name, parameter in network.named_parameters():
        parameter.requires_grad_(".dfl." not in name)
        if parameter.ndim == 4 and parameter.shape[1] > 1:  # depthwise kernels train faster as they are
            parameter.data = parameter.data.contiguous(memory_format=torch.channels_last)


class TrainingStep:
    """One training step. On a GPU, make and use it under a stream that can be captured, which the default cannot.

    Processes replay different graphs, as their label counts differ, so nothing in a graph may talk to another process.
    They average their gradients between the graphs instead.
    """

    def __init__(
        self,
        network: Network,
        recipe: Recipe,
        loader: BatchLoader,
        processes: ProcessGroup,
        *,
        compiled: bool = False,
        graphs: bool = True,
    ) -> None:
        device = processes.device
        _to_device(network, device)
        processes.copy_from_leader(network.state_dict().values())
        self.network, self._loader, self._processes, self._device = network, loader, processes, device
        self._images_per_step = loader.batch * processes.count
        self.accumulate = max(1, round(recipe.nominal_batch / self._images_per_step))
        decay = recipe.weight_decay * (
            self._images_per_step * self.accumulate / recipe.nominal_batch if recipe.nominal_batch else 1
        )
        self.optimizer = Optimizer(network, recipe, decay)
        self.loss = DetectionLoss(recipe.box_loss, loader.canvas_hw, network.strides).to(device)
        self.totals = torch.zeros(len(TERMS), device=device)
        self._forward: Any = network
        if compiled:  # Inductor's layout pass would turn LarK's depthwise branches channels-last
            self._forward = torch.compile(network, dynamic=False, options={"layout_optimization": False})
        self._bf16 = has_bf16(device)
        self._pool = GraphPool(torch.cuda.current_stream()) if graphs and uses_graphs(device) else None
        self._graphs: dict[Hashable, Graph] = collections.defaultdict(Graph)
        self._updates = 0
        self._plans: dict[int, list[Tensor]] = {}

    def _run(self, key: Hashable, work: Callable[[], None]) -> None:
        """Do the work eagerly at first, and then by its graph.

        A label count that is first seen late is captured at once: an eager step would double the memory.
        """
        if self._pool is None or self._updates < EAGER_UPDATES:
            work()
        else:
            self._pool.launch(self._graphs[key], work)

    def _backward(self, plan: list[Tensor]) -> None:
        images, labels = self._loader.images(plan), plan[-1]
        with torch.autocast(self._device.type, torch.bfloat16, enabled=self._bf16, cache_enabled=False):
            outputs = self._forward(images)
        targets = Targets(labels[:, 0].long(), labels[:, 1].long(), labels[:, 2:])
        terms = self.loss(outputs["boxes"], outputs["scores"], targets, known_classes(plan, self.loss.centres[:, :2]))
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
        self._loader.load(batch)
        self._run(length, lambda: self._backward(plan))
        if update:
            self._processes.average(self.optimizer.gradients)
            self._run("update", self.optimizer.update)
            self._updates += 1

    def _modules(self) -> dict[str, nn.Module]:
        return {"network": self.network, "average": self.optimizer.ema, "loss": self.loss}

    def state(self) -> dict[str, Tensor]:
        """Every tensor that the checkpoint holds."""
        parts = {name: module.state_dict() for name, module in self._modules().items()} | {
            "optimiser": self.optimizer.state()
        }
        return {f"{part}/{name}": tensor for part, tensors in parts.items() for name, tensor in tensors.items()}

    def restore(self, state: dict[str, Tensor]) -> None:
        """Take back what `state` gave."""
        parts: dict[str, dict[str, Tensor]] = collections.defaultdict(dict)
        for key, tensor in state.items():
            part, _, name = key.partition("/")
            parts[part][name] = tensor
        for part, module in self._modules().items():
            module.load_state_dict(parts[part])
        self.optimizer.restore(parts["optimiser"])
