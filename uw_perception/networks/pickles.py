"""Read what `torch.save` wrote without running any of it.

Every class or function that the pickle names, and everything that it makes from them, becomes an inert `Record`.
"""

from __future__ import annotations

import collections
import pickle
import types
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from uw_perception.core.errors import ModelError
from uw_perception.networks.model_file import MAX_FILE_BYTES


class Record:
    """Stands in for a pickled class, function or object: it accepts anything and does nothing.

    `origin` is the dotted name of the class or function that it is, or that would have made it from `arguments`.
    """

    __slots__ = ("arguments", "origin", "state")
    origin: str
    arguments: tuple[Any, ...]
    state: dict[str, Any]

    def __new__(cls, *arguments: object, **_: object) -> Record:
        maker: Any = cls  # a record, when the pickle makes an object of the class that it stands for
        record = object.__new__(Record)
        record.origin = maker.origin if isinstance(maker, Record) else str(arguments[0])
        record.arguments, record.state = arguments, {}
        return record

    def __call__(self, *arguments: object) -> Record:
        return Record.__new__(self, *arguments)  # type: ignore[arg-type]

    def __setstate__(self, state: object) -> None:
        self.state = state if isinstance(state, dict) else {}

    def __repr__(self) -> str:
        return self.origin

    def _discard(self, *items: object) -> None:
        """Take the items of a list, set or dictionary."""

    __setitem__ = add = append = extend = _discard


class _InertUnpickler(pickle._Unpickler):  # the one in C makes objects only of real classes
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return collections.OrderedDict
        return Record(f"{module}.{name}")


def as_tensor(record: Record) -> Tensor:
    """The tensor or parameter that a record stands for."""
    if record.origin.startswith("torch._utils._rebuild_parameter"):
        return as_tensor(record.arguments[0])
    if record.origin == "torch._tensor._rebuild_from_type_v2":  # a tensor with attributes
        return as_tensor(record.arguments[0](*record.arguments[2]))
    if record.origin != "torch._utils._rebuild_tensor_v2":
        raise ModelError(f"its weights are not plain tensors ({record.origin:.80}). Use the unquantised checkpoint.")
    storage, offset, size, stride = record.arguments[:4]
    flat = torch.empty(0, dtype=storage.dtype).set_(storage._untyped_storage)
    view = flat.as_strided(size, stride, offset)  # checks the bounds
    if view.numel() > flat.numel():
        raise ModelError("a tensor is larger than its data.")
    return view


def _check_archive(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        if any(name.endswith("/constants.pkl") for name in archive.namelist()):  # torch.load would run it
            raise ModelError("it is a TorchScript program. Use the checkpoint that training wrote.")
        if sum(entry.file_size for entry in archive.infolist()) > MAX_FILE_BYTES:
            raise ModelError("it unpacks to more than 1 GiB, which no supported model does.")
        for entry in archive.infolist():
            if entry.CRC:  # torch can be told to write no checksums, and never tests them
                archive.read(entry)


def load_inert(path: Path) -> Any:
    """The file's content, as plain values and records. Messages complete "Cannot use FILE: "."""
    inert = types.SimpleNamespace(Unpickler=_InertUnpickler, __name__="inert")
    try:
        if not zipfile.is_zipfile(path):
            raise ModelError("it is truncated, or is not a PyTorch checkpoint. Copy it again.")
        _check_archive(path)
        with path.open("rb") as file:
            if file.read(4) != b"PK\x03\x04":  # torch.load would fall back to its older, unrestricted formats
                raise ModelError("it is not a PyTorch checkpoint.")
            file.seek(0)
            return torch.load(file, map_location="cpu", pickle_module=inert, weights_only=False)
    except ModelError:
        raise
    except Exception as error:  # a damaged pickle can raise anything
        raise ModelError(f"it is damaged ({error!r:.200}). Copy it again.") from error
