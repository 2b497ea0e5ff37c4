"""Static activation scales: the unquantised model speaks, and every input of an FP8 linear is watched."""

from collections import deque
from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle
from pathlib import Path

from tqdm import tqdm

from vox8.audio.clip import read_clip
from vox8.errors import InvalidInput
from vox8.models.flow_options import FlowOptions
from vox8.models.interface import SegmentRequest
from vox8.models.voxcpm2.load import load
from vox8.models.voxcpm2.prompt import Prompt
from vox8.models.voxcpm2.runner import VoxCPM2Runner
from vox8.models.voxcpm2.schedule import build_schedule
from vox8.ops.plain import Ops
from vox8.quant.observers import HEADROOM, ObservingOps, SaturationOps
from vox8.quant.policy import Calibration, CalibrationSet, ReferenceAudio
from vox8.runtime.device import choose_device
from vox8.settings import LoadOptions

_HELD_OUT_ONE_IN = 5
_STYLES = ("a woman, excited and loud", "a man, old, quiet and slow")
# Solver steps and guidance, dealt out in turn. The defaults come up most.
_SAMPLING = ((10, 2.0), (10, 3.0), (4, 2.0), (10, 2.0), (10, 1.0), (16, 2.0), (10, 2.0))


def calibrate(folder: Path, options: LoadOptions, calibration_set: CalibrationSet) -> Calibration:
    if len(texts := list(calibration_set.texts)) < 2:
        raise InvalidInput("calibration needs at least two different lines of text, as some are held out")
    held_out = texts[_HELD_OUT_ONE_IN - 1 :: _HELD_OUT_ONE_IN] or texts[-1:]
    unseen = set(held_out)
    seen = [text for text in texts if text not in unseen]

    runner = load(
        folder,
        choose_device(options.device),
        options.updated({"optimize": False, "quantization": "none"}),
        FlowOptions(),
    )
    voices = _voices(runner, calibration_set.clips)
    segments, trials = (
        _segments(seen, voices, calibration_set.max_patches, 0),
        _segments(held_out, voices, calibration_set.max_patches, 2**20),
    )
    prompts, trial_prompts = ([_prepare(runner, segment) for segment in group] for group in (segments, trials))

    dtype, weights = runner.executor.model.ops.dtype, runner.executor.model.weights
    observing = ObservingOps(dtype, [linear.modules for linear in weights.quantizable()])
    _speak(runner, observing, prompts, "Calibrating")
    counting = SaturationOps(dtype, observing.scales())
    _speak(runner, counting, trial_prompts, "Trying held-out text")
    return Calibration(
        texts=len(seen),
        held_out_texts=len(held_out),
        takes=len(segments),
        voice_modes=sorted({segment.mode if segment.clip else "none" for segment in segments}),
        solver_steps=sorted({prompt.options.inference_timesteps for prompt in prompts}),
        headroom=HEADROOM,
        saturation=counting.report(),
    )


def _voices(runner: VoxCPM2Runner, clips: Sequence[ReferenceAudio]) -> list[SegmentRequest]:
    """Segments without text: no voice, described voices, and each clip in each mode that it allows."""
    voices = [SegmentRequest("", 0, style=style) for style in ("", *_STYLES)]
    for audio, transcript in clips:
        encoded = runner.encode_clip(read_clip(audio, runner.info.clip_rate).samples)
        modes = runner.info.clone_modes if transcript else ("reference",)
        voices += [SegmentRequest("", 0, clip=encoded, mode=mode, transcript=f"{transcript} ") for mode in modes]
    return voices


def _segments(
    texts: list[str], voices: list[SegmentRequest], max_patches: int, first_seed: int
) -> list[SegmentRequest]:
    """Every text and every voice at least once."""
    seeds = range(first_seed, first_seed + max(len(texts), len(voices)))
    return [
        replace(
            voice,
            text=text,
            seed=seed,
            options=FlowOptions().updated({"inference_timesteps": steps, "cfg_value": cfg, "max_steps": max_patches}),
        )
        for seed, text, voice, (steps, cfg) in zip(seeds, cycle(texts), cycle(voices), cycle(_SAMPLING))
    ]


def _prepare(runner: VoxCPM2Runner, segment: SegmentRequest) -> Prompt:
    try:
        return runner.prepare(segment)
    except InvalidInput as error:
        raise InvalidInput(f"cannot calibrate on the line {segment.text[:40]!r}: {error}") from None


def _speak(runner: VoxCPM2Runner, ops: Ops, prompts: list[Prompt], label: str) -> None:
    model = runner.executor.model = replace(runner.executor.model, ops=ops)
    build_schedule(ops, model.weights, model.config)  # The time MLPs run only here, on every step of every step count.
    # A batch runs as many solver steps as its longest row, so like goes with like.
    waiting = deque(sorted(prompts, key=lambda prompt: prompt.options.inference_timesteps))
    free = list(range(runner.info.slots))
    busy: list[int] = []
    with tqdm(desc=label, total=len(prompts), unit="take", miniters=0) as bar:
        while waiting or busy:
            while waiting and free:
                busy.append(free.pop())
                runner.start(busy[-1], waiting.popleft())
            ended = [slot for slot, output in zip(busy, runner.step(busy)(), strict=True) if output.end]
            for slot in ended:
                runner.release(slot)
                busy.remove(slot)
            free += ended
            bar.update(len(ended))
