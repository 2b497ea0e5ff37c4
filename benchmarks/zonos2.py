"""ZONOS2 at the published size, with random weights made on the card: python -m benchmarks.zonos2 [PART ...]

Speeds are through the scheduler, from submitting 12 s segments to their last sample, with prompt, sampler and codec.
"""

import argparse
import time
import traceback
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from vox8.models import release_memory
from vox8.models.zonos2 import selfcheck
from vox8.models.zonos2.codec import Codec, empty_decoder
from vox8.models.zonos2.config import AUDIO_IDS, CODEBOOK_SIZE, CODEBOOKS, END_OF_AUDIO, FRAME_SAMPLES, Params
from vox8.models.zonos2.load import build_runner, read_model
from vox8.models.zonos2.runner import Zonos2Runner
from vox8.models.zonos2.speaker import SpeakerEncoder, empty_network
from vox8.nn.device import choose_device
from vox8.runner import SPEAKER_VECTOR, Samples, Take
from vox8.scheduler import Scheduler
from vox8.settings import LoadOptions, SpeechOptions

TEXT = "The quick brown fox jumps over the lazy dog. " * 4
PARTS = ("speed", "profile", "check", "cache", "memory", "plain")


class RandomSource:
    """It never stops speaking. Rows that sum to zero leave no constant for a router to favour one expert by."""

    def __init__(self, params: Params, device: torch.device) -> None:
        self.config, self._device = params.config(), device
        self._random = torch.Generator(device).manual_seed(0)

    def take(self, name: str, *shape: int) -> Tensor:
        values = torch.randn(shape, generator=self._random, device=self._device, dtype=torch.bfloat16)
        if "norm" in name or "temp" in name or "scale" in name:
            return (values / 10 + 1) / (2 if "scale" in name else 1)
        if len(shape) == 1:
            return values / 1000
        gains = {"embedders": shape[-1] ** 0.5, "multi_output": 2, "router_mlp": 2, "attention.wo": 0.5}
        gain = next((gain for part, gain in gains.items() if part in name), 1)
        values.sub_(values.mean(-1, keepdim=True)).mul_(gain * shape[-1] ** -0.5)
        if "multi_output" in name:
            values[END_OF_AUDIO::AUDIO_IDS] = 0
        return values

    def halves(self, name: str, meanings: tuple[str, str], *shape: int) -> tuple[Tensor, ...]:
        return self.take(name, *shape), self.take(name, *shape)

    def finish(self) -> None:
        pass


def random_runner(params: Params, channels: int, **chosen: object) -> Zonos2Runner:
    options, began = LoadOptions().updated(chosen), time.perf_counter()
    device = choose_device(options.device)
    model = read_model(RandomSource(params, device), options, device)
    torch.manual_seed(0)
    with device:
        codec = Codec(torch.randn(CODEBOOKS * CODEBOOK_SIZE, 1024), torch.zeros(1024), empty_decoder(1024, channels))
        network = empty_network(512, 64, 128, 128, params.speaker_embedding_dim)
    runner = build_runner(model, codec, SpeakerEncoder(network, device), Path(), options)
    info = runner.info
    print(f"{chosen}: {info.path} on {info.device}, in {time.perf_counter() - began:.1f} s. {info.fallback_reason}")
    return runner


def speak(runner: Zonos2Runner, streams: int, steps: int) -> Samples:
    """Prints the pace, and gives the first stream's audio."""
    scheduler, voices = Scheduler(runner, 0), np.random.default_rng(0).standard_normal((streams, 2048), np.float32)
    options = SpeechOptions(max_steps=steps)
    takes = [Take(TEXT, seed, options, clip={SPEAKER_VECTOR: voice}) for seed, voice in enumerate(voices)]
    began = time.perf_counter()
    jobs = [scheduler.submit(scheduler.admit(), runner.prepare(take)) for take in takes]
    jobs[-1].caller.wakeup.wait()
    first = time.perf_counter() - began
    for job in jobs:
        while not job.ended:
            job.caller.wakeup.wait()
    seconds = time.perf_counter() - began
    scheduler.close()
    for slot in range(streams):
        runner.release(slot)
    if errors := [job.error for job in jobs if job.error]:
        raise errors[0]
    frames = min(sum(map(len, job.chunks)) for job in jobs) / FRAME_SAMPLES
    used = np.mean([len(chosen[:streams].unique()) for chosen in runner.steps.chosen])
    print(
        f"{streams} streams of {frames:.0f} frames: {frames / seconds:.0f} frames/s each; the last one's first audio "
        f"after {1000 * first:.0f} ms; {used:.1f} experts a layer in the last step"
    )
    return np.concatenate(jobs[0].chunks)


def profile(title: str, work: Callable[[], object]) -> None:
    """Kernels overlap, so each is charged with the time from the end of the one before to its own."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        work()
        torch.cuda.synchronize()
    kernels = sorted(
        (event.time_range.end, event.time_range.start, event.name)
        for event in profiler.events()
        if event.device_type == torch.autograd.DeviceType.CUDA and "Memcpy" not in event.name
    )
    costs, before, previous = defaultdict(list), kernels[0][1], ""
    for end, _, name in kernels:
        costs[f"{name[:50]} after {previous[:8]}" if name.startswith("_") else name[:70]].append(end - before)
        before, previous = end, name
    print(f"{title}: {before - kernels[0][1]:.0f} us in {len(kernels)} kernels")
    for name, times in sorted(costs.items(), key=lambda item: -sum(item[1]))[:14]:
        print(f"  {sum(times):6.0f} us {len(times):4} x {np.median(times):6.1f}  {name}")
    if title == "a step of 1":
        ends = [end for end, _, _ in kernels]
        print("  in turn:", *(f"{kernels[at][2][:8]} {ends[at] - ends[at - 1]:.1f}" for at in range(100, 121)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=PARTS, help=f"Any of {', '.join(PARTS)}. Default: all.")
    parser.add_argument("--tiny", action="store_true", help="A toy size, to try this script without a GPU.")
    args = parser.parse_args()
    size = (Params(n_layers=6, dim=128, n_kv_heads=1), 16) if args.tiny else (Params(), 1536)
    length, held = 2 if args.tiny else 75, {}

    def resident() -> Zonos2Runner:
        if not held:
            held["runner"] = random_runner(*size, slots=16)
        return held["runner"]

    def fresh(**options: object) -> Zonos2Runner:
        held.clear()
        release_memory()
        if torch.cuda.is_available():
            torch.cuda.reset_peak_memory_stats()
        return random_runner(*size, **options)

    def report_memory() -> None:
        now, peak = torch.cuda.memory_reserved(), torch.cuda.max_memory_reserved()
        print(f"PyTorch holds {now / 1e9:.2f} GB, and held {peak / 1e9:.2f} GB at most")

    def speed() -> None:
        for streams in (1, 1, 4, 16):
            speak(resident(), streams, length)

    def profiles() -> None:
        steps = resident().steps
        profile("a step of 1", lambda: steps.draw([0], [700]))
        profile("a step of 16", lambda: steps.draw(range(16), [700] * 16))
        profile("the largest window", lambda: steps.vocode(steps.vocode.sizes[-1]))

    def memory() -> None:
        runner = fresh()
        speak(runner, runner.info.slots, length // 4 + 1)
        runner.encode_clip(np.random.default_rng(0).uniform(-1, 1, 30 * runner.info.clip_rate).astype(np.float32))
        report_memory()

    def cache() -> None:
        wanted = speak(held.get("runner") or fresh(slots=1), 1, 5)
        runner = fresh(slots=1, expert_cache=128)
        print("the same audio as with resident experts:", np.array_equal(speak(runner, 1, 5), wanted))
        report_memory()

    work = {
        "speed": speed,
        "profile": profiles,
        "check": lambda: print("tuned against plain, teacher-forced:", selfcheck.check_backbone(resident().steps, 330)),
        "memory": memory,
        "cache": cache,
        "plain": lambda: speak(fresh(slots=1, optimize=False), 1, 3),
    }
    for part in args.parts:
        print(f"== {part}", flush=True)
        try:
            work[part]()
        except Exception:
            traceback.print_exc()


if __name__ == "__main__":
    main()
