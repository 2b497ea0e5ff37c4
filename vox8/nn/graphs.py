"""CUDA graphs around functions that work on the first `size` rows of preallocated tensors."""

import bisect
from collections.abc import Callable, Sequence

import torch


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
    def capture(functions: Sequence["Sized"]) -> None:
        """All graphs share one pool, so none may leave a result in memory that it allocated."""
        pool, stream = torch.cuda.graph_pool_handle(), torch.cuda.Stream()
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


def side_by_side(main: Callable[[], None], side: Callable[[], None], stream: torch.cuda.Stream | None) -> None:
    """Runs two independent functions: as two branches of a graph if given a second stream, else in turn."""
    if stream is None:
        side()
        main()
        return
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        side()
    main()
    torch.cuda.current_stream().wait_stream(stream)
