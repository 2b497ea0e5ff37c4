"""CUDA graphs around functions that work on the first `size` rows of preallocated tensors."""

import bisect
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.typing import NDArray

from vox8.runtime.device import download

if TYPE_CHECKING:
    from vox8.ops.triton.launch import KernelVariant, Launcher


def buckets_up_to(largest: int, sizes: Sequence[int]) -> list[int]:
    return [*(size for size in sizes if size < largest), largest]


class BucketedGraph:
    """A function of a row count, with a CUDA graph for each bucket once captured. Callers pad to `bucket_for`."""

    def __init__(self, function: Callable[[int], None], sizes: Sequence[int], padded: bool = False) -> None:
        self.function, self._padded = function, padded
        self.sizes = sorted(set(sizes))
        self._graphs: dict[int, torch.cuda.CUDAGraph] = {}

    @property
    def captured(self) -> bool:
        return bool(self._graphs)

    def bucket_for(self, rows: int) -> int:
        return self.sizes[bisect.bisect_left(self.sizes, rows)] if self._graphs or self._padded else rows

    def __call__(self, size: int) -> None:
        if self._graphs:
            self._graphs[size].replay()
        else:
            self.function(size)

    @staticmethod
    def capture(functions: Sequence["BucketedGraph"], priority: int = -1) -> None:
        """Captures every bucket into one memory pool. So they must run in turn, and keep no result in it."""
        pool, stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream(priority=priority)
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            for bucketed in functions:
                for size in reversed(bucketed.sizes):  # Small graphs then fit in the blocks that large ones freed.
                    graph = torch.cuda.CUDAGraph()
                    # Other threads may be using the device for another model.
                    graph.capture_begin(pool, capture_error_mode="thread_local")
                    try:
                        bucketed.function(size)
                    finally:
                        graph.capture_end()
                    bucketed._graphs[size] = graph


class SerialBranch:
    """Runs work that is independent of the rest of a step. Outside a CUDA graph it simply runs first."""

    def run(self, side: Callable[[], None], main: Callable[[], None]) -> None:
        side()
        main()

    def wait_for_fork(self) -> None:
        """Waits until the latest step has got as far as `run`."""

    def download(self, result: torch.Tensor) -> Callable[[], NDArray[np.float32]]:
        """What `side` wrote in the latest step."""
        return download(result)


class StreamBranch(SerialBranch):
    """Runs that work on a second CUDA stream, so that its result can be read before the graph ends."""

    def __init__(self) -> None:
        self._stream = torch.cuda.Stream()
        self._forked, self._done = torch.cuda.Event(external=True), torch.cuda.Event(external=True)

    def run(self, side: Callable[[], None], main: Callable[[], None]) -> None:
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            self._forked.record()
            side()
            self._done.record()
        main()
        torch.cuda.current_stream().wait_stream(self._stream)

    def wait_for_fork(self) -> None:
        self._forked.synchronize()

    def download(self, result: torch.Tensor) -> Callable[[], NDArray[np.float32]]:
        self._stream.wait_event(self._done)
        with torch.cuda.stream(self._stream):
            read = download(result)
        torch.cuda.current_stream().wait_stream(self._stream)  # The next step must not write under the copy.
        return read


def list_kernels(graphs: Sequence[BucketedGraph], launcher: "Launcher") -> list["KernelVariant"]:
    """Every kernel that these launch at any bucket, so that all can be compiled before the capture."""
    with launcher.recording() as variants:
        for graph in graphs:
            for size in graph.sizes:
                graph.function(size)
    return list(variants)
