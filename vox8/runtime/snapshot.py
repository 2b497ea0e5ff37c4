"""Copies of a slot's state, to be put back into any slot."""

import weakref
from collections.abc import Sequence

from torch import Tensor


class Snapshot:
    def __init__(self, views: Sequence[Tensor], on_host: bool = False) -> None:
        self._copies = [
            view.to("cpu", non_blocking=view.is_cuda, copy=True) if on_host else view.clone() for view in views
        ]
        self.nbytes = sum(view.nbytes for view in views)

    def restore(self, views: Sequence[Tensor]) -> None:
        for view, copy in zip(views, self._copies, strict=True):
            view.copy_(copy, non_blocking=view.is_cuda)


class SnapshotPool:
    """Keeps snapshots on the device up to a number of bytes, and the rest in the host's memory."""

    def __init__(self, device_bytes: int) -> None:
        self._device_bytes, self._on_device = device_bytes, weakref.WeakSet[Snapshot]()

    def take(self, views: Sequence[Tensor]) -> Snapshot:
        if sum(each.nbytes for each in self._on_device) + sum(view.nbytes for view in views) > self._device_bytes:
            return Snapshot(views, on_host=True)
        self._on_device.add(snapshot := Snapshot(views))
        return snapshot
