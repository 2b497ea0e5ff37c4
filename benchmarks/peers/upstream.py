"""voxcpm with `optimize=True`. It speaks one request at a time. Usage: MODEL_FOLDER"""

import json
import sys
from statistics import median
from time import perf_counter

from benchmarks.work import PATCH_SAMPLES, PATCH_SECONDS, PATCHES, STREAMS
from vox8.eval.speed import TEXT

_WORK = {"target_text": TEXT, "min_len": PATCHES, "max_len": PATCHES}


def main(folder: str) -> None:
    start = perf_counter()
    import torch
    from voxcpm.model.voxcpm2 import VoxCPM2Model

    model = VoxCPM2Model.from_local(folder, optimize=True)

    def whole() -> float:
        start = perf_counter()
        assert model.generate(**_WORK).shape[-1] == PATCHES * PATCH_SAMPLES
        return perf_counter() - start

    def first_audio() -> float:
        start, chunks = perf_counter(), model.generate_streaming(**_WORK)
        next(chunks)
        spent = perf_counter() - start
        list(chunks)
        return spent

    whole(), whole(), first_audio()
    figures = {"ready cold, s": perf_counter() - start}
    print("ready", flush=True)
    input()
    torch.cuda.reset_peak_memory_stats()
    seconds = median(whole() for _ in range(5))
    figures |= {"one stream, ms": seconds * 1e3, "first audio, ms": median(first_audio() for _ in range(5)) * 1e3}
    figures |= {f"{streams} streams, audio s/s": PATCHES * PATCH_SECONDS / seconds for streams in STREAMS}
    print(json.dumps(figures | {"peak allocation, GB": torch.cuda.max_memory_allocated() / 1e9}))


if __name__ == "__main__":
    main(sys.argv[1])
