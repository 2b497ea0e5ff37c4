"""The model's steps over preallocated inputs and outputs, so that each can be a CUDA graph."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from vox8.models.voxcpm2.model import Model
from vox8.models.voxcpm2.prompt import AUDIO, WARM_UP_PATCHES, Prompt
from vox8.nn.device import download, upload
from vox8.nn.graphs import Branch, Sized
from vox8.ops.operands import CacheRows

_BATCH_SIZES = (1, 2, 4, 8, 12, 16, 20, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256)
_PREFILL_SIZES = (32, 64, 128, 256, 512, 1024)
_CLIP_CHUNK_PATCHES = 4


class PromptPiece(NamedTuple):
    slot: int
    prompt: Prompt
    positions: range


class PatchRow(NamedTuple):
    slot: int
    position: int
    noise: NDArray[np.float32]
    guidance: float
    solver_steps: int


class Steps:
    def __init__(self, model: Model, slots: int, context: int, usual_solver_steps: int) -> None:
        config, device = model.config, model.device
        self.model, self.slots, self.context = model, slots, context
        self.state = model.new_state(slots, context)
        self.branch = Branch()  # the vocoder's, beside the LMs
        self._usual_moves = len(model.schedule.runs[usual_solver_steps])
        batch_sizes = [*(size for size in _BATCH_SIZES if size < slots), slots]
        prefill_sizes = [size for size in _PREFILL_SIZES if size <= max(256, 16 * slots)]
        self.prefill_rows = prefill_sizes[-1]

        # A step's inputs travel as one array of each type, and each step views it at its own size.
        rows = self.prefill_rows
        self._index_buffer = torch.zeros(4 * rows, dtype=torch.int64, device=device)
        self._value_buffer = torch.zeros(rows * (config.patch_values + 1), device=device)
        self._text = torch.zeros(
            rows, config.lm_config.hidden_size, dtype=model.weights.text_embedding.dtype, device=device
        )
        self._embedded = torch.zeros(rows + 1, config.lm_config.hidden_size, device=device)  # the last takes padding
        self._audio_rows = torch.zeros(rows, dtype=torch.int64, device=device)
        self._results = torch.zeros(slots, config.samples_out_a_patch + 1, device=device)  # samples, stop margin
        self._clip = torch.zeros(2, _CLIP_CHUNK_PATCHES * config.samples_in_a_patch, device=device)
        self._clip_history = model.vocoder.encoder.new_history(2)
        self._clip_latents = torch.zeros(2, _CLIP_CHUNK_PATCHES * config.patch_size, config.feat_dim, device=device)

        self.patch = Sized(self._patch, batch_sizes)
        self.refine = Sized(self._refine, batch_sizes)
        self.finish = Sized(self._finish, batch_sizes)
        self.prefill = Sized(self._prefill, prefill_sizes)
        self.embed = Sized(self._embed, prefill_sizes)
        self.warm_up = Sized(self._warm_up, [WARM_UP_PATCHES])
        self.encode = Sized(self._encode, [_CLIP_CHUNK_PATCHES])
        self.all = [self.patch, self.refine, self.finish, self.prefill, self.embed, self.warm_up, self.encode]

    def reset(self, slot: int, prompt: Prompt) -> None:
        self.state.vocoder_history[slot].zero_()
        if prompt.tokens[-1] == AUDIO:
            upload(self._index_buffer, np.array([slot]))
            upload(self._value_buffer, prompt.patches[-WARM_UP_PATCHES:].ravel())
            self.warm_up(WARM_UP_PATCHES)

    def read_prompts(self, pieces: Sequence[PromptPiece]) -> None:
        """At most `prefill_rows` positions in all. A slot can speak once its prompt's last position is read."""
        size = self.prefill.size_for(sum(len(piece.positions) for piece in pieces))
        tokens, patches = np.zeros(size, np.int64), np.zeros((size, self.model.config.patch_values), np.float32)
        owners, targets, positions = np.full(size, self.slots), np.full(size, self.slots), np.zeros(size, np.int64)
        end = 0
        for slot, prompt, span in pieces:
            rows, end = slice(end, end + len(span)), end + len(span)
            tokens[rows], patches[rows] = prompt.tokens[span.start : span.stop], prompt.patches[span.start : span.stop]
            owners[rows], positions[rows] = slot, span
            if span.stop == len(prompt.tokens):
                targets[end - 1] = slot
        is_audio = tokens == AUDIO
        upload(self._index_buffer, np.concatenate([targets, owners * self.context, positions, is_audio]))
        upload(self._value_buffer, patches.ravel())
        upload(self._text, self.model.weights.text_embedding.index_select(0, torch.from_numpy(tokens.clip(0))))
        if count := int(is_audio.sum()):
            padded = self.embed.size_for(count)
            upload(self._audio_rows, np.pad(np.flatnonzero(is_audio), (0, padded - count), constant_values=-1))
            self.embed(padded)
        self.prefill(size)

    def make_patches(self, rows: Sequence[PatchRow]) -> Callable[[], NDArray[np.float32]]:
        """Launches one patch for each row. The result is [rows, samples + 1], the stop margin last."""
        size = self.load_rows(rows)
        moves = max(len(self.model.schedule.runs[row.solver_steps]) for row in rows)
        if moves == self._usual_moves:
            self.patch(size)
        else:
            for _ in range(moves):
                self.refine(size)
            self.finish(size)
        return self.branch.download(self.results(len(rows)))

    def load_rows(self, rows: Sequence[PatchRow]) -> int:
        """Sets the inputs of `patch`, `refine` and `finish`, and returns the size to run them at."""
        size, runs = self.patch.size_for(len(rows)), self.model.schedule.runs
        padding = PatchRow(self.slots, 0, np.zeros_like(rows[0].noise), 0.0, rows[0].solver_steps)
        slots, positions, noise, guidance, steps = zip(*rows, *[padding] * (size - len(rows)), strict=True)
        starts, cursors = [slot * self.context for slot in slots], [runs[count].start for count in steps]
        upload(self._index_buffer, np.array([*slots, *starts, *positions, *cursors]))
        upload(self._value_buffer, np.concatenate([*noise, np.array(guidance, np.float32)]))
        return size

    def latents(self, size: int) -> Tensor:
        config = self.model.config
        return self._value_buffer[: size * config.patch_values].view(size, config.patch_size, config.feat_dim)

    def results(self, size: int) -> Tensor:
        return self._results[:size]

    def encode_clips(self, clips: NDArray[np.float32]) -> NDArray[np.float32]:
        """Two clips of the same whole number of patches: [2, samples] -> [2, patches, values]."""
        config, chunk = self.model.config, self._clip.shape[1]
        self._clip_history.zero_()
        reads = []
        for start in range(0, clips.shape[1], chunk):
            samples = clips[:, start : start + chunk]
            upload(self._clip, np.pad(samples, [(0, 0), (0, chunk - samples.shape[1])]))
            self.encode(self.encode.size_for(samples.shape[1] // config.samples_in_a_patch))
            reads.append(download(self._clip_latents))
        latents = np.concatenate([read() for read in reads], 1).reshape(2, -1, config.patch_values)
        return latents[:, : clips.shape[1] // config.samples_in_a_patch]

    def _indices(self, size: int) -> Tensor:
        """[4, size]: the slots to write, cache starts, positions, and then solver cursors or audio flags."""
        return self._index_buffer[: 4 * size].view(4, size)

    def _patch(self, size: int) -> None:
        for _ in range(self._usual_moves):
            self._refine(size)
        self._finish(size)

    def _refine(self, size: int) -> None:
        slots, _, _, cursors = self._indices(size)
        guidance = self._value_buffer[size * self.model.config.patch_values :][:size]
        self.model.refine(self.state, self.latents(size), guidance, cursors, slots)

    def _finish(self, size: int) -> None:
        model, state, latents = self.model, self.state, self.latents(size)
        slots, starts, positions, _ = self._indices(size)
        self._results[:size, -1] = state.stop_margin[slots]

        def advance() -> None:
            model.advance(state, model.embed_patches(latents), latents, None, CacheRows(starts, positions, True), slots)

        def vocode() -> None:
            self._results[:size, :-1] = model.vocode(state, latents, slots)

        self.branch.run(vocode, advance)

    def _embed(self, size: int) -> None:
        rows = self._audio_rows[:size]
        self._embedded[rows] = self.model.embed_patches(self.latents(self.prefill_rows)[rows])

    def _prefill(self, size: int) -> None:
        slots, starts, positions, flags = self._indices(size)
        is_audio = flags[:, None].bool()
        embedded = self._embedded[:size].where(is_audio, self._text[:size])
        self.model.advance(
            self.state, embedded, self.latents(size), is_audio, CacheRows(starts, positions, False), slots
        )

    def _warm_up(self, patches: int) -> None:
        self.model.vocode(self.state, self.latents(patches).flatten(0, 1)[None], self._index_buffer[:1])

    def _encode(self, patches: int) -> None:
        model = self.model
        samples = self._clip[:, : patches * model.config.samples_in_a_patch]
        latents, history = model.vocoder.encode(model.ops, samples, self._clip_history)
        self._clip_latents[:, : latents.shape[1]] = latents
        self._clip_history.copy_(history)
