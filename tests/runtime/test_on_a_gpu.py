"""CUDA graph capture, and the tuned path as a load assembles it."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.compare import relative_error
from tests.runtime.driving import speak
from vox8.models.interface import SegmentRequest
from vox8.models.registry import AnyLoadOptions, AnySpeechOptions, load_runner
from vox8.ops.triton.ops import TritonOps
from vox8.runtime.cuda_graph import BucketedGraph, StreamBranch

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


def test_a_captured_function_replays_at_its_buckets_without_python():
    values, calls = torch.ones(8, device="cuda"), []
    graph = BucketedGraph(lambda size: calls.append(values[:size].mul_(2)), [2, 8])
    BucketedGraph.capture([graph])
    graph(graph.bucket_for(1))
    graph(graph.bucket_for(3))
    assert (len(calls), values.tolist()) == (2, [4, 4, 2, 2, 2, 2, 2, 2])


def test_a_branch_gives_its_result_from_inside_a_graph():
    side, main, branch = torch.zeros(4, device="cuda"), torch.zeros(4, device="cuda"), StreamBranch()
    graph = BucketedGraph(lambda _: branch.run(lambda: side.add_(1), lambda: main.add_(2)), [1])
    BucketedGraph.capture([graph])
    reads = [graph(1) or branch.download(side) for _ in range(3)]
    assert [read()[0] for read in reads] == [1, 2, 3]
    assert main.tolist() == [6] * 4


def test_the_host_can_wait_for_a_branchs_fork_and_no_longer():
    branch, cycles, ended = StreamBranch(), 200_000_000, torch.cuda.Event()
    graph = BucketedGraph(lambda _: branch.run(lambda: None, lambda: torch.cuda._sleep(cycles)), [1])
    BucketedGraph.capture([graph])
    torch.cuda._sleep(cycles)
    earlier = torch.cuda.current_stream().record_event()
    graph(1)
    ended.record()
    branch.wait_for_fork()
    assert (earlier.query(), ended.query()) == (True, False)


def test_the_tuned_path_loads_repeats_a_seed_and_follows_float32(runner):
    tuned = load_runner("demo", AnyLoadOptions(slots=3, quantization="none"), AnySpeechOptions())
    assert (tuned.info.path, tuned.info.fallback_reason) == ("BF16 weights, Triton kernels, CUDA graphs", "")
    segment = SegmentRequest("Hello world.", 1, style="a woman")
    teacher = runner.trace(segment)
    traced = tuned.trace(segment, teacher)
    assert np.median(list(map(relative_error, traced.patches, teacher.patches))) < 0.1
    assert np.array_equal(traced.stops, teacher.stops)
    assert np.array_equal(speak(tuned, [segment])[0][0], speak(tuned, [segment])[0][0])


def test_a_prefill_wakes_no_openmp_threads():
    """A thread gets workers of its own with its first parallel op, and they would then spin on every core."""
    tuned = load_runner("demo", AnyLoadOptions(slots=1, threads=4), AnySpeechOptions())

    def new_threads():
        before = set(Path("/proc/self/task").iterdir())
        speak(tuned, [SegmentRequest("The quick brown fox. " * 60, 1, AnySpeechOptions(max_steps=4))])
        return set(Path("/proc/self/task").iterdir()) - before

    with ThreadPoolExecutor(1) as scheduler:
        assert not scheduler.submit(new_threads).result()


def test_a_wrong_kernel_is_not_served(monkeypatch):
    monkeypatch.setattr(TritonOps, "guided_step", lambda *_: None)
    info = load_runner("demo", AnyLoadOptions(slots=1), AnySpeechOptions()).info
    assert "Triton" not in info.path
    assert "the solver" in info.fallback_reason
