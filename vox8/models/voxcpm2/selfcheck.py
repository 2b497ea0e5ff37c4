"""The check at load: the tuned path against the plain one, on the loaded weights and the actual GPU.

Free-running audio diverges under any change of rounding, so each stage starts from the plain path's state. Every
captured batch size is checked, because each has its own tiles. Neighbouring rows differ in voice, text, length, noise,
guidance and solver time, and no row sits in the slot of its own index.
"""

import wave
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from vox8.loading.folder import DEMO_FOLDER
from vox8.models.batching import PrefillChunk
from vox8.models.interface import SegmentRequest
from vox8.models.voxcpm2.executor import DecodeRow, Executor
from vox8.models.voxcpm2.model import Model
from vox8.models.voxcpm2.prompt import Prompt, PromptBuilder
from vox8.runtime.tolerance import KernelMismatch, require_close, require_same_scale

_CONTEXT = 192  # positions: more than one program of the attention kernel takes
_CLIP_PATCHES = 10  # more than one chunk of the clip encoder
# (clip, text, patches of the clip left out, guidance, solver steps). Three, so that no power of two lines them up.
_STREAMS = (("woman", "Hello", 0, 2.0, 10), ("man", "Good day", 1, 3.0, 4), ("woman", "Thank you", 3, 1.5, 6))


class Tolerances(NamedTuple):
    """Shares of a row's norm. docs/performance.md has what right kernels give."""

    clip_encoder: float = 0.1  # The latents of silence are small, and float16 rounds them coarsely.
    vocoder: float = 0.04
    solver_ends: float = 0.02  # the DiT's input rows, and the guided move
    velocity: float = 0.3
    velocity_scale: float = 0.1
    lms: float = 0.3  # Rounding flips some of the scalar quantiser's levels.
    stop: float = 0.4


# Calibrated scales make the plain path round every GEMM's input too, and the two paths round differently.
_STATIC = Tolerances(velocity=0.5, lms=0.6, stop=0.6)
_STOP_FLOOR = 0.25  # logits: a margin this small decides nothing


class _Stream(NamedTuple):
    prompt: Prompt
    row: DecodeRow
    spoken: NDArray[np.float32]  # the clip's patch that follows the prompt


def check(tuned: Executor, model: Model, prompts: PromptBuilder, solver_steps: int) -> None:
    """Raises `KernelMismatch`. `model` is on the plain ops."""
    _Check(tuned, model, prompts).run(solver_steps)


class _Check:
    def __init__(self, tuned: Executor, model: Model, prompts: PromptBuilder) -> None:
        self._tuned, self._plain = tuned, Executor(model, len(_STREAMS), _CONTEXT, 10)
        static = any(linear.input_scale is not None for linear in model.weights.quantizable())
        self._tolerances = _STATIC if static else Tolerances()
        self._streams = self._build_streams(prompts)
        # Each of the tuned path's slots follows one of the plain path's.
        self._sources = torch.arange(tuned.slots, device=model.device) % len(_STREAMS)

    def run(self, solver_steps: int) -> None:
        self._check_prefill()
        self._check_decode(solver_steps)
        self._check_long_context()

    def _build_streams(self, prompts: PromptBuilder) -> list[_Stream]:
        """Checks the clip encoder on the way."""
        names = "woman", "man"
        clips = np.stack([_speech(name, self._plain.model.config.samples_in_a_patch) for name in names])
        latents = self._plain.encode_clips(clips)
        got = torch.from_numpy(self._tuned.encode_clips(clips))
        require_close("the clip encoder", got, torch.from_numpy(latents), self._tolerances.clip_encoder)
        streams, random = [], np.random.default_rng(0)
        for slot, (name, text, skipped, cfg_value, steps) in enumerate(_STREAMS):
            patches = latents[names.index(name), skipped:]
            clip = {"reference": patches[:-1], "continuation": patches[:-1]}
            prompt = prompts.build(SegmentRequest(text, 0, clip=clip, mode="both"))
            noise = random.standard_normal(patches.shape[1], np.float32)
            row = DecodeRow(slot, len(prompt.tokens), noise, cfg_value, self._plain.model.schedule.runs["euler", steps])
            streams.append(_Stream(prompt, row, patches[-1]))
        return streams

    def _check_prefill(self) -> None:
        """Leaves its stream's prompt in every slot."""
        tuned, plain = self._tuned, self._plain
        for executor in (tuned, plain):
            for slot in range(executor.slots):
                executor.reset(slot, self._chunk(slot).prompt)
        wanted = plain.state.vocoder_history[self._sources]
        require_close("the vocoder's warm-up", tuned.state.vocoder_history[:-1], wanted, self._tolerances.vocoder)
        plain.prefill([self._chunk(slot) for slot in range(plain.slots)])
        longest = max(len(stream.prompt.tokens) for stream in self._streams)
        for size in tuned.prefill_graph.sizes:
            tuned.state.flow_context.zero_()
            slots = [index % tuned.slots for index in range(max(1, size // longest))]
            tuned.prefill([self._chunk(slot) for slot in slots])
            self._compare_lms(f"a prefill of {size} positions", slots)
        for slot in range(tuned.slots):
            tuned.prefill([self._chunk(slot)])

    def _check_decode(self, solver_steps: int) -> None:
        tuned, plain, tolerances = self._tuned, self._plain, self._tolerances
        usual = tuned.model.schedule.runs["euler", solver_steps]
        before = [tensor[self._sources] for tensor in _carried(plain)]
        plain.load_rows([stream.row for stream in self._streams])
        noise = plain.latents(plain.slots).clone()
        plain.solver_step(plain.slots)
        moves = plain.latents(plain.slots) - noise
        spoken = noise.new_tensor(np.stack([stream.spoken for stream in self._streams])).view_as(noise)
        plain.latents(plain.slots).copy_(spoken)
        plain.commit_patch(plain.slots)

        def rewind(rows: list[DecodeRow]) -> None:
            for tensor, values in zip(_carried(tuned), before, strict=True):
                tensor[:-1] = values
            tuned.load_rows(rows)

        for size in tuned.decode_graph.sizes:
            slots, at = [(row + 1) % tuned.slots for row in range(size)], f"at {size} streams"
            rows = [self._streams[slot % len(_STREAMS)].row._replace(slot=slot) for slot in slots]
            sources = self._sources[slots]
            rewind(rows)
            tuned.solver_step(size)
            got, wanted = (tuned.latents(size) - noise[sources]).flatten(1), moves[sources].flatten(1)
            require_close(f"the solver {at}", got, wanted, tolerances.velocity)
            require_same_scale(f"the solver {at}", got, wanted, tolerances.velocity_scale)
            self._check_solver_ends(at, slots, noise[sources])
            tuned.latents(size).copy_(spoken[sources])
            tuned.commit_patch(size)
            audio = plain.results(plain.slots)[sources, :-1]
            require_close(f"the vocoder {at}", tuned.results(size)[:, :-1], audio, tolerances.vocoder)
            self._compare_lms(f"a decode step {at}", slots)

            # A step as it is served runs the same kernels as its pieces, so any difference is a race.
            rows = [row._replace(moves=usual) for row in rows]
            rewind(rows)
            served = torch.from_numpy(tuned.decode_step(rows, len(usual))()), tuned.state.flow_context[slots]
            rewind(rows)
            for part in [*[tuned.solver_step] * len(usual), tuned.commit_patch]:
                part(size)
            if not all(map(torch.equal, served, (tuned.results(size).cpu(), tuned.state.flow_context[slots]))):
                raise KernelMismatch(f"a patch {at} does not repeat")

    def _check_solver_ends(self, at: str, slots: list[int], noise: Tensor) -> None:
        """Conditions, guidance and CFG-Zero* may move a real velocity by less than the DiT's rounding does."""
        model, rows = self._plain.model, torch.arange(len(slots), device=noise.device)
        guided = noise.flatten(1)
        velocity, cfg_value = torch.stack([guided, 0.4 * guided + 0.3 * guided.flip(1)], 1), 2.0 + rows % 3
        results, first = [], model.schedule.runs["multistep", 10].start
        for ops in (self._tuned.model.ops, model.ops):
            cursors, latents, last = first + rows % 7, torch.zeros_like(noise), guided.flip(1)
            context, times = self._tuned.state.flow_context, model.schedule.times
            inputs = ops.flow_rows(context, rows.new_tensor(slots), times, cursors, noise, model.weights.dit_in)
            ops.guided_step(latents, velocity, cfg_value, model.schedule.sizes, cursors, last)
            results.append((inputs, latents.flatten(1), last, cursors[:, None] - first))
        stages = "the DiT's input", "guidance", "the solver's last velocity", "the solver's time"
        for stage, got, wanted in zip(stages, *results, strict=True):
            require_close(f"{stage} {at}", got, wanted, self._tolerances.solver_ends)

    def _check_long_context(self) -> None:
        tuned, plain, (prompt, row, spoken) = self._tuned, self._plain, self._streams[0]
        length = min(tuned.context, _CONTEXT) - 1
        repeated = np.arange(length) % len(prompt.tokens)
        prompt = replace(prompt, tokens=prompt.tokens[repeated], patches=prompt.patches[repeated])
        plain.prefill([PrefillChunk(0, prompt, range(length))])
        tuned.state.base_cache[:, :length] = plain.state.base_cache[:, :length]
        tuned.state.residual_cache[:, :length] = plain.state.residual_cache[:, :length]
        for executor in (tuned, plain):
            executor.commit_patch(executor.load_rows([row._replace(position=length, noise=spoken)]))
        # No stop margin: such a prompt is not speech, so the margin may be near zero and turn on a flipped level.
        got, wanted = (executor.state.flow_context[0] for executor in (tuned, plain))
        require_close(f"a decode step after {length} positions", got, wanted, self._tolerances.lms)

    def _chunk(self, slot: int) -> PrefillChunk:
        prompt = self._streams[slot % len(_STREAMS)].prompt
        return PrefillChunk(slot, prompt, range(len(prompt.tokens)))

    def _compare_lms(self, stage: str, slots: list[int]) -> None:
        got, wanted, sources = self._tuned.state, self._plain.state, self._sources[slots]
        require_close(stage, got.flow_context[slots], wanted.flow_context[sources], self._tolerances.lms)
        # Against the typical margin of all the streams, as one stream's may chance to be near zero.
        floor = max(_STOP_FLOOR, float(wanted.stop_margin[:-1].square().mean().sqrt()))
        margins = got.stop_margin[slots, None], wanted.stop_margin[sources, None]
        require_close(f"the stop margin of {stage}", *margins, self._tolerances.stop, floor)


def _carried(executor: Executor) -> tuple[Tensor, ...]:
    """The state that a decode step replaces. It only appends to the KV caches."""
    return executor.state.flow_context, executor.state.stop_margin, executor.state.vocoder_history


def _speech(name: str, patch: int) -> NDArray[np.float32]:
    """Patches of a bundled clip, of which the last is loud, so that errors in its audio are not those of silence."""
    with wave.open(str(DEMO_FOLDER / "voices" / f"{name}.wav")) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), "<i2") / np.float32(2**15)
    patches = np.resize(samples, (2 * _CLIP_PATCHES, patch))
    first = int(patches[_CLIP_PATCHES - 1 :].std(1).argmax())
    return patches[first : first + _CLIP_PATCHES].ravel()
