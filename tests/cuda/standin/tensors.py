"""A torch function mode that marks CPU storages as lying on a GPU, and holds them to a GPU's rules."""

import sys
import time
import weakref

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from tests.cuda.standin import BYTES_PER_S, OP_S, STAGING_S, backends, runtime
from tests.cuda.standin.card import cuda_error

launches = []  # of (name, seconds), for the profiler

_HOST = torch.device("cpu")
_PLACE = {
    "device": lambda device: device,
    "is_cuda": lambda device: True,
    "is_cpu": lambda device: False,
    "get_device": lambda device: device.index,
}
_INDEXING = ("__getitem__", "__setitem__", "index_put_")  # whose indices may lie on the host
_PRODUCTS = ("linear", "matmul", "mm")
_BAD_INDEX = ("device-side assert", "out of range in self", "is out of bounds for dimension")


def _tensors(values):
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, tuple | list):
            yield from _tensors(value)


def _storages(tensor):
    parts = (tensor._indices(), tensor._values()) if tensor.is_sparse else (tensor,)
    return [part.untyped_storage() for part in parts]


def _place(tensor):
    return getattr(_storages(tensor)[-1], "standin_device", _HOST)


def _mark(result, device):
    """Put the result's new storages on the device, and return their size."""
    card, fresh = runtime.card(device), 0
    for storage in (s for tensor in _tensors([result]) for s in _storages(tensor)):
        if not hasattr(storage, "standin_device"):
            if not card.allocate(storage.nbytes()):
                raise torch.OutOfMemoryError(
                    f"CUDA out of memory. Tried to allocate {storage.nbytes()} bytes."
                )
            storage.standin_device, fresh = device, fresh + storage.nbytes()
            weakref.finalize(storage, card.free, storage.nbytes())
    return fresh


def _launch(name, device, size):
    runtime.card(device).clock += (seconds := OP_S + size / BYTES_PER_S)
    launches.append((f"standin::{name}", seconds))
    del launches[:-1000]


def _named(device):
    device = torch.device(device)
    return torch.device("cuda", runtime.number_of(device)) if device.type == "cuda" else device


def _move(tensor, device, dtype=None, copy=False):
    source = _place(tensor)
    moved = tensor.to(dtype or tensor.dtype, copy=copy or device != source)
    if device != _HOST and moved is not tensor:
        _launch("copy", device, _mark(moved, device))
        if source == _HOST and not hasattr(tensor.untyped_storage(), "standin_pinned"):
            time.sleep(STAGING_S)  # the host's part of a pageable copy, which the device's clock misses
    elif source != _HOST:
        runtime.card(source)
    return moved


def _as_tf32(value):
    if not isinstance(value, Tensor) or value.dtype != torch.float32:
        return value
    return value + ((value.detach().view(torch.int32) & -(2**13)).view(torch.float32) - value.detach())


class Gpus(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), function.__name__
        name = function.__self__.__name__ if name == "__get__" else name
        given = list(_tensors([*args, *kwargs.values()]))
        places = [_place(tensor) for tensor in given]
        if name in _PLACE and places and places[0] != _HOST:
            return _PLACE[name](places[0])
        if name == "to" and given[1:]:
            return _move(args[0], places[1], given[1].dtype)
        if name == "to":
            copy = kwargs.pop("copy", False)
            device, dtype, *_ = torch._C._nn._parse_to(*args[1:], **kwargs)
            return _move(args[0], _named(device or places[0]), dtype, copy)
        if name in ("cpu", "cuda"):
            return _move(args[0], _named(name))
        if name == "pin_memory":
            pinned = args[0].clone()
            pinned.untyped_storage().standin_pinned = True
            return pinned

        gpus = {place for place in places if place != _HOST}
        if gpus and name in ("numpy", "__array__"):
            raise TypeError(f"can't convert {places[0]} device type tensor to numpy. Use Tensor.cpu() first.")
        on_host = [
            tensor for tensor, place in zip(given, places, strict=True) if place == _HOST and tensor.dim()
        ]
        if name in _INDEXING and places[0] != _HOST:
            on_host = [tensor for tensor in on_host if tensor.is_floating_point()]
        if name != "copy_" and len(gpus) + bool(on_host) > 1:
            found = " and ".join(sorted(map(str, set(places))))
            raise RuntimeError(f"Expected all tensors to be on the same device, but {name} found {found}")

        device = places[0] if name == "copy_" else next(iter(gpus), _HOST)
        if kwargs.get("device") is not None:
            device = _named(kwargs["device"])
            kwargs["device"] = _HOST if device.type == "cuda" else device
        if device.type != "cuda":
            with backends.on_host():
                return function(*args, **kwargs)
        return _run(function, name, args, kwargs, device)


def _run(function, name, args, kwargs, device):
    card = runtime.card(device)
    if name in _PRODUCTS and torch.get_float32_matmul_precision() != "highest":
        args = [_as_tf32(value) for value in args]
    try:
        result = function(*args, **kwargs)
    except (IndexError, RuntimeError) as error:
        if not any(phrase in str(error) for phrase in _BAD_INDEX):
            raise
        print(error, file=sys.stderr)  # as a GPU prints the assertion that failed
        card.broken = True
        raise cuda_error("device-side assert triggered") from None
    if (fresh := _mark(result, device)) or (name.endswith("_") and not name.startswith("__")):
        _launch(name, device, fresh)
    return result


def install():
    Gpus().__enter__()
