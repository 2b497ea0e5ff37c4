"""The aligner's process. It reads pickled batches of clips from standard input, and answers on standard output."""

import os
import pickle
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from vox8.system.cpus import usable_cpus
from vox8.system.signals import TERMINATION_SIGNALS

if TYPE_CHECKING:
    from vox8.timestamps.whisper import Whisper


def main(model: str, device: str) -> None:
    """Its first answer is the device in use, or the error that kept the model from loading."""
    for number in (signal.SIGINT, *TERMINATION_SIGNALS):  # It ends with its input, as open requests outlast a signal.
        signal.signal(number, signal.SIG_IGN)
    answers = os.dup(1)
    os.dup2(2, 1)  # What a library prints must not mix with them.

    def answer(content: object) -> None:
        with open(answers, "wb", closefd=False) as pipe:
            pickle.dump(content, pipe)

    try:
        try:
            whisper, device = _load(model, device)
        except Exception as error:
            return answer(RuntimeError(" ".join(f"{type(error).__name__}: {error}".split())))
        from vox8.timestamps.align import align

        answer(device)
        while True:
            clips = pickle.load(sys.stdin.buffer)
            try:
                spans: object = align(whisper, clips)
            except Exception as error:
                spans = RuntimeError(type(error).__name__)  # Its message might quote the text.
            answer(spans)
    except (EOFError, OSError, pickle.UnpicklingError):  # The parent has gone.
        return None


def _load(model: str, device: str) -> tuple["Whisper", str]:
    import numpy as np
    import torch

    from vox8.loading.hub import download_snapshot
    from vox8.runtime.device import choose_device
    from vox8.timestamps.align import align
    from vox8.timestamps.clip import Clip
    from vox8.timestamps.whisper import FILES, RATE, Whisper

    torch.set_grad_enabled(False)
    torch.set_num_threads(max(1, min(4, usable_cpus() // 4)))  # The rest are the speech model's.
    torch.backends.cuda.enable_cudnn_sdp(False)  # It would plan each new length afresh.
    folder = Path(model).expanduser()
    folder = folder if folder.is_dir() else download_snapshot(model, FILES)
    if device != "mps" and (device := str(choose_device(device))) != "cpu":
        try:
            whisper = Whisper(folder, device)
            for count in (1, 16):  # loads the kernels
                align(whisper, [Clip(np.zeros(5 * RATE, np.float32), RATE, ["word"] * 15, "en")] * count)
            return whisper, device
        except RuntimeError as error:  # As a rule, the speech model has left it no memory.
            print(f"vox8: the aligner gives up {device} for the CPU: {error!s:.200}", file=sys.stderr)
    if hasattr(os, "nice"):
        os.nice(5)  # Audio comes first.
    return Whisper(folder, "cpu"), "cpu"
