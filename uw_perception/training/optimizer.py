"""The optimiser, its schedule and the weight average. What changes between steps lives in tensors, for CUDA graphs."""

from __future__ import annotations

import copy
import math
from typing import Any

import torch
from torch import Tensor

from uw_perception.networks.network import Network
from uw_perception.training.recipe import Recipe

MAX_GRADIENT_NORM = 10.0
EMA_DECAY, EMA_RAMP = 0.9999, 2000
_ALIGNMENT = 16  # numbers; fused kernels read aligned tensors faster


def _group(name: str, parameter: Tensor) -> str:
    if ".offset." in name:  # at the full rate, deformable offsets run away
        return "offset"
    if name.endswith(".bias"):
        return "bias"
    return "weight" if parameter.ndim > 1 and not name.endswith("pos_bias") else "scale"


def _floats(network: Network) -> list[Tensor]:
    return [tensor for tensor in network.state_dict().values() if tensor.is_floating_point()]


def _flat_gradients(parameters: list[Tensor]) -> Tensor:
    """Make each gradient a view of one buffer, with exactly its parameter's strides, as fused optimisers demand."""
    sizes = [math.ceil(parameter.numel() / _ALIGNMENT) * _ALIGNMENT for parameter in parameters]
    flat = parameters[0].new_zeros(sum(sizes))
    for parameter, part in zip(parameters, flat.split(sizes), strict=True):
        parameter.grad = part.as_strided(parameter.shape, parameter.stride())
    return flat


class Optimizer:
    """AdamW or SGD, with its schedule and the weight average. `gradients` holds those of all parameters."""

    def __init__(self, network: Network, recipe: Recipe, weight_decay: float) -> None:
        self._recipe = recipe
        self._parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
        device = self._parameters[0].device
        self.peak_rate = recipe.rate / (4 + len(network.class_names) if recipe.rate_per_class else 1)
        members: dict[str, list[Tensor]] = {}
        for name, parameter in network.named_parameters():
            if parameter.requires_grad:
                members.setdefault(_group(name, parameter), []).append(parameter)
        groups = [
            {
                "name": name,
                "params": params,
                "lr": torch.zeros((), device=device),
                "weight_decay": weight_decay * (name == "weight"),
            }
            for name, params in members.items()
        ]
        self.inner: torch.optim.Optimizer
        if recipe.optimizer == "sgd":
            self.inner = torch.optim.SGD(groups, momentum=recipe.momentum, nesterov=True, fused=True)
        else:
            self.inner = torch.optim.AdamW(
                groups, betas=(recipe.momentum, 0.999), fused=True, capturable=device.type == "cuda"
            )
        self.ema = copy.deepcopy(network).eval().requires_grad_(False)
        self.gradients = _flat_gradients(self._parameters)
        self._current, self._ema_tensors = _floats(network), _floats(self.ema)
        self._decay = torch.zeros((), device=device)

    def schedule(self, progress: float, warmup: float, updates: int) -> float:
        """Set the rates for `progress` through the run and `warmup` through the warm-up, both 0 to 1."""
        rate = self.peak_rate * (1 - progress * (1 - self._recipe.final_rate))
        for group in self.inner.param_groups:
            cold = self._recipe.bias_warmup_rate if group["name"] == "bias" else 0
            group["lr"].fill_(
                (cold + (rate - cold) * warmup) * (self._recipe.offset_rate if group["name"] == "offset" else 1)
            )
        self._decay.fill_(EMA_DECAY * (1 - math.exp(-(updates + 1) / EMA_RAMP)))
        return rate * warmup

    @torch.no_grad()
    def update(self) -> None:
        """Clip and apply the gradients, clear them, and update the EMA."""
        torch.nn.utils.clip_grad_norm_(self._parameters, MAX_GRADIENT_NORM)
        self.inner.step()
        self.gradients.zero_()
        torch._foreach_sub_(self._ema_tensors, self._current)
        torch._foreach_mul_(self._ema_tensors, self._decay)
        torch._foreach_add_(self._ema_tensors, self._current)

    def state(self) -> dict[str, Tensor]:
        """The optimiser's own tensors, for the checkpoint."""
        return {
            f"{i}.{key}": value
            for i, parameter in enumerate(self._parameters)
            for key, value in self.inner.state[parameter].items()
        }

    def restore(self, state: dict[str, Any]) -> None:
        """Take back what `state` gave.

        `load_state_dict` would replace the rate tensors, and keep a memory layout that fused kernels misread.
        """
        for name, value in state.items():
            index, key = name.split(".")
            parameter = self._parameters[int(index)]
            like = (
                torch.empty_like(parameter)
                if value.shape == parameter.shape
                else torch.empty_like(value, device=parameter.device)
            )
            self.inner.state[parameter][key] = like.copy_(value)
