"""Convert an Ultralytics `.pt` to a model file.

The checkpoint pickles a whole `nn.Module`. Its modules say what the network is. Nothing else in it is looked at but the
class names and the image size, so training arguments, losses and augmentations may be of any class.
"""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from uw_perception.core.errors import ModelError
from uw_perception.networks import module_tree
from uw_perception.networks.architecture import refuse_other_task
from uw_perception.networks.model_file import MAX_WEIGHTS
from uw_perception.networks.module_tree import BLOCK_PARTS, CONTAINERS, LAYER_OPTIONS, Tree
from uw_perception.networks.network import network_with_weights, save_network, with_strides
from uw_perception.networks.pickles import Record, as_tensor, load_inert

DEFAULT_IMAGE_SIZE = 640
_MODELS = ("DetectionModel", "YOLOv10DetectionModel")
_SAME_AS = {
    "RepNBottleneck": "RepBottleneck",
    "RepNCSP": "RepCSP",
    "Silence": "Identity",
    "SyncBatchNorm": "BatchNorm2d",
    "v10Detect": "Detect",
}
_BOOKKEEPING = ("training", "i", "f", "np", "type", "inplace")
_RUNNING_STATISTICS = ("running_mean", "running_var", "num_batches_tracked")
_PRUNING, _PROFILING = "torch.nn.utils.prune.", "thop."
_NOT_A_CHECKPOINT = "it is not an Ultralytics checkpoint. Use the best.pt or last.pt that training wrote."


def _parts(module: Record) -> dict[str, Record]:
    return {name: part for name, part in module.state["_modules"].items() if part is not None}


def _kind(module: Record, place: str) -> str:
    """The name of a module's class, which must be torch's or Ultralytics' own."""
    package, _, name = module.origin.rpartition(".")
    if package in ("models.yolo", "models.common"):
        raise ModelError("it comes from the YOLOv5, YOLOv7 or YOLOv9 repository. Use a model from `ultralytics`.")
    ours = package.startswith("ultralytics.nn.") and name not in (*LAYER_OPTIONS, *CONTAINERS)
    if not ours and not package.startswith("torch."):
        raise ModelError(
            f"{place:.80} is foreign code ({module.origin:.80}), which was not run. Use a stock Ultralytics model."
        )
    return _SAME_AS.get(name, name)


def _method_name(method: Record) -> str:
    """The name of a bound method. Pickle stores `getattr(object, name)`, and dill binds `getattr(class, name)`."""
    for call in (method, *method.arguments):
        if (
            isinstance(call, Record)
            and call.origin.endswith(".getattr")
            and call.arguments[0].origin.startswith("ultralytics.")
        ):
            return str(call.arguments[1])
    return ""


def _check_unpatched(name: str, module: Record, tree: Tree) -> None:
    """Refuse a module whose hooks, or whose own `forward`, may compute what its class does not."""
    for hook in (
        *module.state.get("_forward_pre_hooks", {}).values(),
        *module.state.get("_forward_hooks", {}).values(),
    ):
        if not hook.origin.startswith((_PRUNING, _PROFILING)):
            raise ModelError(f"its layer {name} has a hook ({hook.origin:.80}), which was not run. Save it without.")
    method = _method_name(module.state["forward"]) if "forward" in module.state else "forward"
    if method not in (("forward_fuse",) if module_tree.is_fused(tree) else ("forward", "forward_split")):
        raise ModelError(f"the code of its layer {name} was replaced. Use the checkpoint that training wrote.")


def _tensors(module: Record) -> dict[str, Tensor]:
    """A module's own weights. Other buffers, such as a profiler's counts, take no part in the result."""
    buffers = module.state["_buffers"]
    records = {**module.state["_parameters"], **{name: buffers.get(name) for name in _RUNNING_STATISTICS}}
    tensors = {name: as_tensor(record) for name, record in records.items() if record is not None}
    for name in ("weight", "bias"):
        if f"{name}_mask" in buffers:  # torch's pruning multiplies them before every run
            tensors[name] = tensors.pop(f"{name}_orig") * as_tensor(buffers[f"{name}_mask"])
    return tensors


def _options(kind: str, state: dict[str, Any], tensors: dict[str, Tensor]) -> dict[str, Any]:
    """A module's settings. Widths come from the weights, since pruning may leave the attributes as they were."""
    if kind in BLOCK_PARTS:
        names = [key for key in state if key[0].islower() and key not in _BOOKKEEPING]
        options = {key: state[key] for key in names if state[key] is not None and module_tree.is_option(state[key])}
        return options | ({"gamma": len(tensors["gamma"])} if kind == "A2C2f" and "gamma" in tensors else {})
    options = {key: state[key] for key in LAYER_OPTIONS.get(kind, "").split() if key in state}
    if kind in ("Conv2d", "ConvTranspose2d"):
        whole, grouped, *kernel = tensors["weight"].shape
        widths = (grouped * state["groups"], whole)[:: 1 if kind == "Conv2d" else -1]
        options |= {"in_channels": widths[0], "out_channels": widths[1], "kernel_size": kernel}
        options["bias"] = "bias" in tensors
    elif kind == "BatchNorm2d":
        if "running_mean" not in tensors:
            raise ModelError("its BatchNorm layers keep no statistics. Use the checkpoint that training wrote.")
        options["num_features"] = len(tensors["running_mean"])
        tensors.setdefault("num_batches_tracked", torch.tensor(0))
    return options


class _NetworkReader:
    """Turns pickled modules into trees, and collects their `weights`."""

    def __init__(self) -> None:
        self.weights: dict[str, Tensor] = {}
        self._modules = self._values = 0

    def tree(self, module: Record, name: str) -> Tree:
        kind, tensors = _kind(module, f"its layer {name}"), _tensors(module)
        self._modules += 1
        self._values += sum(tensor.numel() for tensor in tensors.values())
        if self._modules > module_tree.MAX_MODULES or self._values > MAX_WEIGHTS:
            raise ModelError("it is larger than any YOLO.")
        tree: Tree = {"type": kind}
        if kind == "Detect":
            parts = self._branches(module, name)
        else:
            parts = _parts(module) if kind in (*BLOCK_PARTS, *CONTAINERS, *LAYER_OPTIONS) else {}
            if kind == "ModuleList":  # it is renumbered when it is rebuilt
                parts = {str(index): part for index, part in enumerate(parts.values())}
            if options := _options(kind, module.state, tensors):
                tree["options"] = options
        self.weights |= {f"{name}.{key}": tensor for key, tensor in tensors.items()}
        if parts:
            tree["parts"] = {key: self.tree(part, f"{name}.{key}") for key, part in parts.items()}
        _check_unpatched(name, module, tree)
        return tree

    def _branches(self, head: Record, name: str) -> dict[str, Record]:
        """The branches that Ultralytics predicts with by default. YOLO26's second pair serves only without NMS."""
        parts = {key: part for key, part in _parts(head).items() if key not in ("one2one_cv2", "one2one_cv3")}
        if "cv2" not in parts or not any(map(_parts, _parts(parts["cv2"]).values())):
            raise ModelError(
                "it was saved after fuse() or predict(), which left only its head for detection without NMS. "
                "Use the best.pt or last.pt that training wrote."
            )
        if decoder := _parts(parts.pop("dfl")):
            ruler = _tensors(decoder["conv"])["weight"]
            exact = torch.arange(ruler.numel()).view_as(ruler)
            if not (ruler - exact).abs().max() < 0.01:
                raise ModelError("its DFL layer, which should be constant, was changed. Keep it frozen in training.")
            self.weights[f"{name}.dfl.conv.weight"] = exact.float()
        return parts


def _detection_model(checkpoint: Any) -> Record:
    """The network in a checkpoint, by preference its moving average. A `YOLO` or a network may be saved by itself."""
    model = checkpoint.get("ema") or checkpoint["model"] if isinstance(checkpoint, dict) else checkpoint
    if model.origin.startswith("ultralytics.") and model.origin.endswith(".YOLO"):
        model = model.state.get("model") or _parts(model)["model"]
    kind = _kind(model, "its network")
    refuse_other_task(_kind(list(_parts(_parts(model)["model"]).values())[-1], "its head"))
    if kind not in _MODELS:
        raise ModelError(f"it is a {kind:.80}. Use a YOLO detection model.")
    _check_unpatched("model", model, {"type": kind})
    return model


def _class_names(model: Record, count: int) -> list[str]:
    names = model.state.get("names") or range(count)
    by_index = {int(key): name for key, name in names.items()} if isinstance(names, dict) else dict(enumerate(names))
    if not all(isinstance(by_index.get(index), (str, int, float)) for index in range(count)):
        raise ModelError(f"it does not name each of its {count} classes with text. Set `model.names` and save it.")
    return [str(by_index[index]) for index in range(count)]


def _image_size(checkpoint: Any, model: Record) -> int:
    arguments = checkpoint.get("train_args") if isinstance(checkpoint, dict) else model.state.get("args")
    arguments = arguments.state if isinstance(arguments, Record) else arguments
    size = (arguments.get("imgsz") if isinstance(arguments, dict) else None) or DEFAULT_IMAGE_SIZE
    return int(max(size) if isinstance(size, (list, tuple)) else size)


def convert(source: Path, target: Path) -> None:
    """Write `source` as a model file. Messages complete "Cannot use FILE: "."""
    checkpoint, reader = load_inert(source), _NetworkReader()
    details = checkpoint if isinstance(checkpoint, dict) else {}
    if details.get("modelopt"):
        raise ModelError("it was trained with simulated quantisation. Use the checkpoint from before that training.")
    try:
        model = _detection_model(checkpoint)
        modules = list(_parts(_parts(model)["model"]).values())
        layers = [reader.tree(module, f"model.{i}") | {"from": module.state["f"]} for i, module in enumerate(modules)]
        module_tree.checked_layers(layers)
        names = _class_names(model, module_tree.outputs_of(layers[-1], "cv3")[0]["options"]["out_channels"])
        image_size, strides = _image_size(checkpoint, model), as_tensor(modules[-1].state["stride"]).tolist()
        channels = layers[0].get("parts", {}).get("conv", {}).get("options", {}).get("in_channels", 3)
    except (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise ModelError(_NOT_A_CHECKPOINT) from error
    if channels != 3:
        raise ModelError(f"it takes {channels}-channel images. Use a model that was trained on colour pictures.")
    network = with_strides(network_with_weights({"modules": layers}, names, reader.weights), strides)
    step = network.padding  # Ultralytics rounds the size up to this
    version = details.get("version")
    provenance = {"converted_from": source.name, "ultralytics": version if isinstance(version, str) else "unknown"}
    save_network(network, target, image_size=step * math.ceil(image_size / step), provenance=provenance, half=False)
