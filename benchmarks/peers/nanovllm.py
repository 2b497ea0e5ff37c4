"""nano-vllm-voxcpm, in process and so without its own IPC. Usage: MODEL_FOLDER"""

import json
import sys
from pathlib import Path
from statistics import median
from time import perf_counter
from uuid import uuid4

from benchmarks.work import PATCH_SECONDS, PATCHES, STREAMS
from vox8.eval.speed import TEXT


def main(folder: str) -> None:
    start = perf_counter()
    sys.path.append(str(Path(__file__).with_name("standin")))  # last, so that a real flash-attn wins
    from nanovllm_voxcpm.models.voxcpm2.server import VoxCPM2ServerImpl

    server = VoxCPM2ServerImpl(folder, max_num_seqs=max(STREAMS), gpu_memory_utilization=0.5, devices=[0])

    def burst(streams: int) -> tuple[float, float]:
        start, first, patches = perf_counter(), 0.0, 0
        for _ in range(streams):
            server.add_request(uuid4().hex, TEXT, max_generate_length=PATCHES, cfg_value=2.0)
        while not server.is_finished():
            patches += len(server.step())
            first = first or perf_counter() - start
        assert patches == PATCHES * streams
        return perf_counter() - start, first

    def warm_median(streams: int) -> tuple[float, ...]:
        burst(streams)
        return tuple(map(median, zip(*(burst(streams) for _ in range(3)), strict=True)))

    burst(1)
    figures = {"ready cold, s": perf_counter() - start}
    print("ready", flush=True)
    input()
    figures |= dict(zip(("one stream, ms", "first audio, ms"), (1e3 * spent for spent in warm_median(1)), strict=True))
    for streams in STREAMS:
        figures[f"{streams} streams, audio s/s"] = streams * PATCHES * PATCH_SECONDS / warm_median(streams)[0]
    print(json.dumps(figures))


if __name__ == "__main__":
    main(sys.argv[1])
