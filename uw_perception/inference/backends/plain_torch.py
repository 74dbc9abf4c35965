"""Plain torch: the reference that every other back end is tested against."""

from __future__ import annotations

import torch

from uw_perception.inference.backends.base import GPU_BATCH, Backend, Logits, Runner, Shape
from uw_perception.networks.deploy import Deployed
from uw_perception.networks.model_file import ModelFile


class _TorchRunner(Runner):
    def __init__(self, shape: Shape, network: Deployed, device: str) -> None:
        super().__init__(shape)
        self._network, self._device = network, device

    def run(self) -> Logits:
        with torch.no_grad():
            boxes, classes = self._network(torch.from_numpy(self.canvas).to(self._device))
        return boxes.cpu().numpy(), classes.cpu().numpy()


class TorchBackend(Backend):
    """The plain torch back end, on a CPU or a GPU."""

    name = "torch"

    def __init__(self, model: ModelFile, device: str, precision: str) -> None:
        super().__init__(model, device, precision)
        self._network = Deployed(model, precision).to(device)
        self.batch_size = 1 if device == "cpu" else GPU_BATCH

    def runner(self, shape: Shape) -> Runner:
        return _TorchRunner(shape, self._network, self.device)
