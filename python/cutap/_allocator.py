"""Lends the library host memory from the user's `host_allocator`."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from typing import Any

from . import _abi, _tensors

HostAllocator = Callable[[Any, Any, Any], Any]
HostReclaimer = Callable[[Any], object]


class Allocator:
    """The library calls back only inside our own calls, on the thread that made them."""

    def __init__(self, allocate: HostAllocator, reclaim: HostReclaimer | None) -> None:
        self._allocate = allocate
        self._reclaim = reclaim
        self._lent: dict[int, Any] = {}
        self._kept: set[int] = set()
        self._failures: dict[int, BaseException] = {}
        self.for_torch = "torch" in sys.modules
        self.on_allocate = _abi.Allocate(self._lend)
        self.on_reclaim = _abi.Reclaim(self._take_back)

    def tensor_at(self, address: int) -> Any:
        return self._lent[address]

    def leave_with_user(self, address: int) -> None:
        """For a packet that was let go and not recycled: its tensor may still be in use."""
        self._kept.add(address)

    def raise_failure(self) -> None:
        """Raises what a callback of this thread's last call could not raise through the library."""
        if (failure := self._failures.pop(threading.get_ident(), None)) is not None:
            raise failure

    def _lend(self, _user: int | None, like: Any, _bytes: int) -> int | None:
        try:
            wanted = like.contents
            shape, dtype = tuple(wanted.shape[: wanted.ndim]), _tensors.dtype_name(wanted.dtype)
            if self.for_torch:
                torch = sys.modules["torch"]
                tensor = self._allocate(torch.Size(shape), getattr(torch, dtype), torch.strided)
            else:
                tensor = self._allocate(shape, dtype, None)
            if tensor is None:
                return None
            address = _address_of_room(tensor, shape, wanted.dtype)
            if address in self._lent:
                raise ValueError("cutap: host_allocator returned memory that a packet still uses")
            self._lent[address] = tensor
            return address
        except BaseException as error:
            self._failures[threading.get_ident()] = error
            return None

    def _take_back(self, _user: int | None, address: int) -> None:
        tensor = self._lent.pop(address)
        if address in self._kept:
            self._kept.remove(address)
        elif self._reclaim is not None:
            try:
                self._reclaim(tensor)
            except BaseException as error:
                self._failures[threading.get_ident()] = error


def _address_of_room(tensor: Any, shape: tuple[int, ...], dtype: _abi.DType) -> int:
    source = _tensors.describe(tensor, None, 0)
    given = source.tensor
    fits = (
        given.device_type in (_abi.CPU, 3)
        and tuple(given.shape[: given.ndim]) == shape
        and (given.dtype.code, given.dtype.bits) == (dtype.code, dtype.bits)
    )
    inner = 1
    for axis in reversed(range(given.ndim)):
        fits = fits and (not given.strides or given.shape[axis] == 1 or given.strides[axis] == inner)
        inner *= given.shape[axis]
    if not fits:
        raise ValueError(
            f"cutap: host_allocator must return a contiguous CPU tensor of shape {shape} "
            f"and dtype {_tensors.dtype_name(dtype)}"
        )
    return int(given.data + given.byte_offset)
