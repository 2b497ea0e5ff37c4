"""Mixed requests, with cancels and bad input, against a real backend. Fails on a leak or on any change of audio.

python -m tests.backend.soak --model demo --requests 2000 --callers 8 device:cuda slots:16
"""

import argparse
import json
import random
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import numpy as np

from benchmarks.stub import backend_stub
from tests.backend.process import REAL, Backend, read_wav, until
from vox8.loading.folder import DEMO_FOLDER
from vox8.serve.grpc import wire

WORDS = (DEMO_FOLDER / "words.txt").read_text().split()
CLIP = DEMO_FOLDER / "voices/woman.wav"
CLIP_OPTION = f"clip_dirs:{CLIP.parent}"
KINDS = {"stream": 4, "whole": 3, "clone": 1, "cancel stream": 2, "cancel whole": 1, "bad": 2}
BAD = ({"text": " "}, {"params": {"cfg_value": "nan"}}, {"voice": "nobody"}, {"voice": __file__})
ROUNDS = 5  # The first fills the caches and the allocators; growth counts from its end.
# Thread pools of a fixed size start their threads as they need them.
ALLOWED_GROWTH = {"resident MiB": 100, "model MiB": 100, "threads": 16, "descriptors": 8}


def one_request(backend, index):
    """On a connection of its own, as the host makes it."""
    chance = random.Random(index)
    (kind,) = chance.choices(list(KINDS), list(KINDS.values()))
    sentences = (" ".join(chance.choices(WORDS, k=chance.randint(1, 4))) + "." for _ in range(chance.randint(1, 2)))
    dst = backend.folder / f"{index}.wav"
    fields = {"text": "\n\n".join(sentences), "dst": str(dst), "voice": chance.choice(["", "random", "alloy"])}
    fields["params"] = chance.choice([{}, {}, {"speed": "1.25"}, {"sample_rate": "24000"}])
    fields |= {"clone": {"voice": str(CLIP)}, "bad": chance.choice(BAD)}.get(kind, {})
    with grpc.insecure_channel(backend.address, [("grpc.use_local_subchannel_pool", 1)]) as channel:
        rpc, request = backend_stub(channel), wire.TTSRequest(**fields)
        try:
            if kind == "cancel stream":
                next(call := rpc.TTSStream(request, timeout=300))
                call.cancel()
            elif kind == "cancel whole":
                call = rpc.TTS.future(request)
                time.sleep(chance.uniform(0, 0.05))
                call.cancel()
            elif kind == "whole":
                rpc.TTS(request, timeout=300)
                assert len(read_wav(dst)[0])
            else:
                assert list(rpc.TTSStream(request, timeout=300))
        except grpc.RpcError as error:
            expected = kind == "bad" and error.code() == grpc.StatusCode.INVALID_ARGUMENT
            return kind if expected else f"FAILED {kind}: {error.details()}"
        finally:
            dst.unlink(missing_ok=True)
    return "FAILED bad: accepted" if kind == "bad" else kind


def soak(backend, requests, callers):
    def fixed():
        return backend.stream("Good morning, world.", voice=str(CLIP), params={"seed": "1"})[0]

    before, outcomes, usage, slowest = fixed(), Counter(), [], 0.0
    with ThreadPoolExecutor(callers) as pool:
        for batch in np.array_split(range(requests), ROUNDS):
            calls = [pool.submit(one_request, backend, int(index)) for index in batch]
            while not calls[-1].done():
                asked = time.perf_counter()
                backend.rpc.Health(wire.HealthMessage())
                slowest = max(slowest, time.perf_counter() - asked)
                time.sleep(0.05)
            outcomes.update(call.result() for call in calls)
            until(lambda: not backend.count("open requests") and not backend.count("busy slots"))
            memory = round(backend.mebibytes()), backend.status().memory.total >> 20
            usage.append((*memory, backend.entries("task"), backend.entries("fd")))
    series = dict(zip(ALLOWED_GROWTH, zip(*usage, strict=True), strict=True))
    problems = [outcome for outcome in outcomes if outcome.startswith("FAILED")]
    problems += [f"{name} grew" for name, seen in series.items() if seen[-1] - seen[0] > ALLOWED_GROWTH[name]]
    if not np.array_equal(fixed(), before):
        problems.append("the fixed-seed audio changed")
    if list(backend.folder.glob(".*.part")):
        problems.append("drafts were left behind")
    return {"outcomes": outcomes, **series, "slowest Health, s": round(slowest, 3), "problems": problems}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("options", nargs="*", help="load options, as name:value")
    parser.add_argument("--model", default="demo")
    parser.add_argument("--requests", type=int, default=2000)
    parser.add_argument("--callers", type=int, default=8)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, Backend(REAL, Path(folder)) as backend:
        report = soak(backend.load(args.model, CLIP_OPTION, *args.options), args.requests, args.callers)
        report["status"] = [name for name in backend.status().memory.breakdown if ":" in name]
        print(*(f"{name}: {json.dumps(value)}" for name, value in report.items()), sep="\n")
    return 1 if report["problems"] else 0


if __name__ == "__main__":
    sys.exit(main())
