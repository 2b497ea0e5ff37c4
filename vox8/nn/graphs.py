"""CUDA graphs around functions that work on the first `size` rows of preallocated tensors."""

import bisect
from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from vox8.nn.device import download


class Sized:
    """A function of a row count. Once captured it runs at fixed sizes only, and callers pad to `size_for`."""

    def __init__(self, function: Callable[[int], None], sizes: Sequence[int]) -> None:
        self.function = function
        self.sizes = sorted(set(sizes))
        self._graphs: dict[int, torch.cuda.CUDAGraph] = {}

    def size_for(self, rows: int) -> int:
        return self.sizes[bisect.bisect_left(self.sizes, rows)] if self._graphs else rows

    def __call__(self, size: int) -> None:
        if self._graphs:
            self._graphs[size].replay()
        else:
            self.function(size)

    @staticmethod
    def capture(functions: Sequence["Sized"], priority: int = -1) -> None:
        """The graphs share one pool: they must run in turn, and leave no result in memory that they allocated."""
        pool, stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream(priority=priority)
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            for sized in functions:
                for size in reversed(sized.sizes):  # Small graphs then fit in the blocks that large ones freed.
                    graph = torch.cuda.CUDAGraph()
                    # Other threads may be using the device for another model.
                    graph.capture_begin(pool, capture_error_mode="thread_local")
                    try:
                        sized.function(size)
                    finally:
                        graph.capture_end()
                    sized._graphs[size] = graph


class Branch:
    """Work that is independent of the rest of a step. Outside a graph it simply runs first."""

    def run(self, side: Callable[[], None], main: Callable[[], None]) -> None:
        side()
        main()

    def download(self, result: torch.Tensor) -> Callable[[], NDArray[np.float32]]:
        """What `side` wrote in the latest step."""
        return download(result)


class GraphBranch(Branch):
    """Runs beside the rest, and its result can be read before the graph ends."""

    def __init__(self) -> None:
        self._stream, self._done = torch.cuda.Stream(), torch.cuda.Event(external=True)

    def run(self, side: Callable[[], None], main: Callable[[], None]) -> None:
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            side()
            self._done.record()
        main()
        torch.cuda.current_stream().wait_stream(self._stream)

    def download(self, result: torch.Tensor) -> Callable[[], NDArray[np.float32]]:
        self._stream.wait_event(self._done)
        with torch.cuda.stream(self._stream):
            read = download(result)
        torch.cuda.current_stream().wait_stream(self._stream)  # The next step must not write under the copy.
        return read
