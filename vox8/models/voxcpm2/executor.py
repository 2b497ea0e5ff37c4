"""The executor: prefill and decode steps over preallocated inputs and outputs, so that each can be a CUDA graph."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from vox8.models.batching import PrefillChunk, chunk_rows
from vox8.models.voxcpm2.model import Model
from vox8.models.voxcpm2.prompt import AUDIO, WARM_UP_PATCHES, Prompt
from vox8.ops.operands import CacheRows
from vox8.runtime.cuda_graph import BucketedGraph, SerialBranch, buckets_up_to
from vox8.runtime.device import download, upload
from vox8.runtime.snapshot import Snapshot

_BATCH_SIZES = (1, 2, 4, 8, 12, 16, 20, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256)
_PREFILL_SIZES = (32, 64, 128, 256, 512, 1024)
_CLIP_CHUNK_PATCHES = 4


class DecodeRow(NamedTuple):
    """One slot's inputs to a decode step."""

    slot: int
    position: int
    noise: NDArray[np.float32]
    cfg_value: float
    moves: range  # of the schedule, that this patch still needs
    carried: Snapshot | None = None  # in place of `noise`: the solver's state after the patch's earlier moves


class Executor:
    """Owns the slots' state. A decode step is the solver steps and then `commit_patch`: the LMs and the vocoder."""

    def __init__(self, model: Model, slots: int, context: int, usual_solver_steps: int) -> None:
        config, device = model.config, model.device
        self.model, self.slots, self.context = model, slots, context
        self.state = model.new_state(slots, context)
        self.slot_bytes = sum(tensor.nbytes for tensor in self.state)
        self.branch = SerialBranch()  # the vocoder's, beside the LMs
        self.usual_moves = len(model.schedule.runs["euler", usual_solver_steps])
        batch_sizes = buckets_up_to(slots, _BATCH_SIZES)
        prefill_sizes = [size for size in _PREFILL_SIZES if size <= max(256, 16 * slots)]
        self.prefill_rows = prefill_sizes[-1]

        # A step's inputs travel as one array of each type, and each step views it at its own size.
        rows = self.prefill_rows
        self._index_buffer = torch.zeros(5 * rows, dtype=torch.int64, device=device)
        self._value_buffer = torch.zeros(rows * (config.patch_values + 1), device=device)
        self._text = torch.zeros(
            rows, config.lm_config.hidden_size, dtype=model.weights.text_embedding.dtype, device=device
        )
        self._embedded = torch.zeros(rows + 1, config.lm_config.hidden_size, device=device)  # the last takes padding
        self._audio_rows = torch.zeros(rows, dtype=torch.int64, device=device)
        self._results = torch.zeros(slots, config.samples_out_a_patch + 1, device=device)  # samples, stop margin
        self._last_velocity = torch.zeros(slots, config.patch_values, device=device)
        self._clip = torch.zeros(2, _CLIP_CHUNK_PATCHES * config.samples_in_a_patch, device=device)
        self._clip_history = model.vocoder.encoder.new_history(2)
        self._clip_latents = torch.zeros(2, _CLIP_CHUNK_PATCHES * config.patch_size, config.feat_dim, device=device)

        self.decode_graph = BucketedGraph(self._decode, batch_sizes)
        self.solver_step = BucketedGraph(self._solver_step, batch_sizes)
        self.commit_patch = BucketedGraph(self._commit_patch, batch_sizes)
        self.prefill_graph = BucketedGraph(self._prefill, prefill_sizes)
        self.embed = BucketedGraph(self._embed, prefill_sizes)
        self.warm_up = BucketedGraph(self._warm_up, [WARM_UP_PATCHES])
        self.encode = BucketedGraph(self._encode, [_CLIP_CHUNK_PATCHES])
        # The decode graph only repeats the kernels of these.
        self.parts = [self.solver_step, self.commit_patch, self.prefill_graph, self.embed, self.warm_up, self.encode]

    def reset(self, slot: int, prompt: Prompt) -> None:
        self.state.vocoder_history[slot].zero_()
        if prompt.tokens[-1] == AUDIO:
            upload(self._index_buffer, np.array([slot]))
            upload(self._value_buffer, prompt.patches[-WARM_UP_PATCHES:].ravel())
            self.warm_up(WARM_UP_PATCHES)

    def slot_views(self, slot: int, positions: int) -> list[Tensor]:
        """All of a slot's state after so many positions."""
        state = self.state
        by_slot = state.flow_context, state.stop_margin, state.vocoder_history
        return [*self.cache_views(slot, positions), *(tensor[slot] for tensor in by_slot)]

    def cache_views(self, slot: int, positions: int) -> list[Tensor]:
        caches = self.state.base_cache, self.state.residual_cache
        return [cache.narrow(1, slot * self.context, positions) for cache in caches]

    def solver_views(self, row: int) -> list[Tensor]:
        """The solver's state for a row of the batch."""
        return [self.latents(row + 1)[row], self._last_velocity[row]]

    def embed_clip(self, patches: NDArray[np.float32]) -> Tensor:
        """[patches, values] -> [patches, LM width]."""
        pieces = []
        for start in range(0, len(patches), self.prefill_rows):
            piece = patches[start : start + self.prefill_rows]
            upload(self._value_buffer, piece.flatten())
            self._embed_rows(np.arange(len(piece)))
            pieces.append(self._embedded[: len(piece)].clone())
        return torch.cat(pieces)

    def prefill(self, chunks: Sequence[PrefillChunk]) -> None:
        """Runs at most `prefill_rows` positions in all. A slot can decode once its prompt's last position is in."""
        size = self.prefill_graph.bucket_for(sum(len(piece.positions) for piece in chunks))
        tokens, patches = np.zeros(size, np.int64), np.zeros((size, self.model.config.patch_values), np.float32)
        owners, targets, positions = np.full(size, self.slots), np.full(size, self.slots), np.zeros(size, np.int64)
        unknown = np.ones(size, bool)  # rows whose embedding is not cached
        for rows, (slot, prompt, span) in chunk_rows(chunks):
            if (cached := prompt.continued_embeddings) is not None:
                first = len(prompt.tokens) - len(cached)
                cached = cached[max(0, span.start - first) : max(0, span.stop - first)]
                known = slice(rows.stop - len(cached), rows.stop)
                self._embedded[known], unknown[known] = cached, False
            tokens[rows], patches[rows] = prompt.tokens[span.start : span.stop], prompt.patches[span.start : span.stop]
            owners[rows], positions[rows] = slot, span
            if span.stop == len(prompt.tokens):
                targets[rows.stop - 1] = slot
        is_audio = tokens == AUDIO
        upload(self._index_buffer, np.concatenate([targets, owners * self.context, positions, is_audio]))
        upload(self._value_buffer, patches.ravel())
        table = self.model.weights.text_embedding.view(torch.uint8).numpy()  # NumPy has no BF16.
        upload(self._text.view(torch.uint8), table[tokens.clip(0)])
        if len(audio_rows := np.flatnonzero(is_audio & unknown)):
            self._embed_rows(audio_rows)
        self.prefill_graph(size)

    def decode_step(self, rows: Sequence[DecodeRow], moves: int) -> Callable[[], NDArray[np.float32]]:
        """Launches so many solver moves, and commits the patch of each row that needs no more.

        The result is [rows, samples + 1], the stop margin last.
        """
        size = self.load_rows(rows, moves)
        if moves == self.usual_moves:
            self.decode_graph(size)
        else:
            for _ in range(moves):
                self.solver_step(size)
            self.commit_patch(size)
        return self.branch.download(self.results(len(rows)))

    def load_rows(self, rows: Sequence[DecodeRow], moves: float = math.inf) -> int:
        """Uploads the inputs of a decode step or its parts, and returns the bucket to run them at."""
        size = self.decode_graph.bucket_for(len(rows))
        padding = DecodeRow(self.slots, 0, np.zeros_like(rows[0].noise), 0.0, rows[0].moves)
        sources, positions, noise, cfg_value, runs, _ = zip(*rows, *[padding] * (size - len(rows)), strict=True)
        finishes = np.array([len(run) <= moves for run in runs])
        slots, cursors = np.where(finishes, sources, self.slots), [run.start for run in runs]
        upload(
            self._index_buffer, np.concatenate([slots, slots * self.context, finishes * positions, cursors, sources])
        )
        upload(self._value_buffer, np.concatenate([*noise, np.array(cfg_value, np.float32)]))
        for index, row in enumerate(rows):
            if row.carried:
                row.carried.restore(self.solver_views(index))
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
            self.encode(self.encode.bucket_for(samples.shape[1] // config.samples_in_a_patch))
            reads.append(download(self._clip_latents))
        latents = np.concatenate([read() for read in reads], 1).reshape(2, -1, config.patch_values)
        return latents[:, : clips.shape[1] // config.samples_in_a_patch]

    def _indices(self, size: int) -> Tensor:
        """[5, size]: the slots to write, cache starts, positions, solver cursors or audio flags, and slots to read."""
        return self._index_buffer[: 5 * size].view(5, size)

    def _embed_rows(self, rows: NDArray[np.int64]) -> None:
        padded = self.embed.bucket_for(len(rows))
        upload(self._audio_rows, np.pad(rows, (0, padded - len(rows)), constant_values=-1))
        self.embed(padded)

    def _decode(self, size: int) -> None:
        for _ in range(self.usual_moves):
            self._solver_step(size)
        self._commit_patch(size)

    def _solver_step(self, size: int) -> None:
        cursors, slots = self._indices(size)[3:]
        cfg_value = self._value_buffer[size * self.model.config.patch_values :][:size]
        self.model.solver_step(self.state, self.latents(size), cfg_value, cursors, slots, self._last_velocity[:size])

    def _commit_patch(self, size: int) -> None:
        model, state, latents = self.model, self.state, self.latents(size)
        slots, starts, positions = self._indices(size)[:3]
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
        slots, starts, positions, flags = self._indices(size)[:4]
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
