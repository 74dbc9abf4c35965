"""Read an Ultralytics `.pt` without running any of its code.

The file pickles a whole `nn.Module`. Here every class that it names becomes an inert record, from which the tensors,
the layer table and the class names are read.
"""

from __future__ import annotations

import collections
import pickle
import types
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from uw_perception.core.errors import ModelError
from uw_perception.networks.architecture import checked_table
from uw_perception.networks.model_file import MAX_FILE_BYTES
from uw_perception.networks.network import network_with_weights, save_network


class _Record:
    """Stands in for a pickled class or function: it accepts anything and does nothing."""

    def __init__(self, *args: object, **kwargs: object) -> None:
        self.state: dict[str, Any] = {}

    def __setstate__(self, state: object) -> None:
        self.state = state if isinstance(state, dict) else {}


def _tensor(storage: Any, offset: int, size: tuple[int, ...], stride: tuple[int, ...], *_: object) -> Tensor:
    flat = torch.empty(0, dtype=storage.dtype).set_(storage._untyped_storage)
    view = flat.as_strided(size, stride, offset)  # checks the bounds
    if view.numel() > flat.numel():
        raise ModelError("a tensor is larger than its data.")
    return view


_REBUILDERS: dict[tuple[str, str], Any] = {
    ("collections", "OrderedDict"): collections.OrderedDict,
    ("torch._utils", "_rebuild_tensor_v2"): _tensor,
    ("torch._utils", "_rebuild_parameter"): lambda data, *_: data,
    ("torch._utils", "_rebuild_parameter_with_state"): lambda data, *_: data,
}
_EXPECTED_PACKAGES = {"ultralytics", "torch", "numpy", "pathlib", "argparse", "types", "datetime", "_codecs", "copyreg"}
_EXPECTED_BUILTINS = {"set", "frozenset", "getattr", "object", "slice", "range", "xrange", "bytes", "bytearray"}


class _InertUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) in _REBUILDERS:
            return _REBUILDERS[module, name]
        builtin = module in ("builtins", "__builtin__") and name in _EXPECTED_BUILTINS
        if builtin or module.partition(".")[0] in _EXPECTED_PACKAGES:
            return type("Record", (_Record,), {})  # a class of its own, as a pickle can also modify classes
        raise ModelError(
            f"it refers to foreign code ({module}.{name}), which was not run. Use a stock Ultralytics model."
        )


def _unpickle(path: Path) -> Any:
    if not zipfile.is_zipfile(path):
        raise ModelError("it is truncated, or is not a PyTorch checkpoint. Copy it again.")
    inert = types.SimpleNamespace(Unpickler=_InertUnpickler, __name__="inert")
    try:
        with zipfile.ZipFile(path) as archive:
            if any(name.endswith("/constants.pkl") for name in archive.namelist()):  # torch.load would run it
                raise ModelError("it is a TorchScript program. Use the checkpoint that training wrote.")
            if sum(entry.file_size for entry in archive.infolist()) > MAX_FILE_BYTES:
                raise ModelError("it unpacks to more than 1 GiB, which no supported model does.")
        with path.open("rb") as file:
            if file.read(4) != b"PK\x03\x04":  # torch.load would fall back to its older, unrestricted formats
                raise ModelError("it is not a PyTorch checkpoint.")
            file.seek(0)
            return torch.load(file, map_location="cpu", pickle_module=inert, weights_only=False)
    except ModelError:
        raise
    except Exception as error:  # a damaged pickle can raise anything
        raise ModelError(f"it is damaged ({error!r:.200}). Copy it again.") from error


def _named_tensors(module: _Record, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    state = module.state
    for name, tensor in (state["_parameters"] | state["_buffers"]).items():
        if tensor is not None:
            yield prefix + name, tensor
    for name, child in state["_modules"].items():
        if child is not None and name != "criterion":
            yield from _named_tensors(child, f"{prefix}{name}.")


def convert(source: Path, target: Path) -> None:
    """Write `source` as a model file. Messages complete "Cannot use FILE: "."""
    checkpoint = _unpickle(source)
    try:
        module = checkpoint.get("ema") or checkpoint["model"]
        table = checked_table(module.state["yaml"])
        names = module.state["names"]
        class_names = [str(names[i]) for i in range(len(names))]
        weights = dict(_named_tensors(module))
        size = (checkpoint.get("train_args") or {}).get("imgsz", 640)
        image_size = int(max(size) if isinstance(size, (list, tuple)) else size)
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise ModelError(
            "it is not an Ultralytics checkpoint. Use the best.pt or last.pt that training wrote."
        ) from error
    if not any(".bn." in name for name in weights):
        raise ModelError("it was saved after fuse(). Use the best.pt or last.pt that training wrote.")
    network = network_with_weights({"ultralytics": table}, class_names, weights)
    provenance = {"converted_from": source.name, "ultralytics": str(checkpoint.get("version"))}
    save_network(network, target, image_size=image_size, provenance=provenance, half=False)
