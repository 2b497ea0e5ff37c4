"""The executor: prefill and decode steps over preallocated inputs and outputs, so that each can be a CUDA graph."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from vox8.audio.pcm import Samples
from vox8.models.batching import PrefillChunk, chunk_rows
from vox8.models.zonos2.config import AUDIO_IDS, CODEBOOK_SIZE, CODEBOOKS, FRAME_SAMPLES, TEXT_PAD
from vox8.models.zonos2.dac import Dac
from vox8.models.zonos2.frames import WINDOWS
from vox8.models.zonos2.model import Model
from vox8.models.zonos2.prompt import Prompt
from vox8.ops.operands import CacheRows
from vox8.ops.plain import Ops
from vox8.ops.sampling import NEVER, Sampler, SampleRows, SamplingParams
from vox8.runtime.cuda_graph import BucketedGraph, buckets_up_to
from vox8.runtime.device import download, upload

_BATCH_SIZES = (1, 2, 4, 8, 16, 32, 64, 128)
_PREFILL_SIZES = (64, 256)
_COLUMNS = CODEBOOKS + 1


class Executor:
    """Owns the slots' state. Padding rows use a scratch slot. A prompt's last row goes through `decode_step`."""

    def __init__(self, model: Model, codec: Dac, slots: int, context: int, padded: bool = False) -> None:
        """`padded` keeps to the listed sizes, for which kernels have been compiled."""
        self.model, self.codec, self.slots, self.context = model, codec, slots, context
        self.prefill_rows = _PREFILL_SIZES[-1]
        rows = max(self.prefill_rows, slots)

        def zeros(*shape: int, dtype: torch.dtype = torch.float32) -> Tensor:
            return torch.zeros(shape, dtype=dtype, device=model.device)

        self.cache = model.new_cache(slots * context + 1)
        self.slot_bytes = self.cache.nbytes
        self.sampler = Sampler(
            cap=model.config.logit_cap,
            penalised_ids=CODEBOOK_SIZE,
            settings=zeros(slots + 1, len(SamplingParams._fields)) + 1,
            chances=zeros(slots + 1, context, CODEBOOKS),
            drawn_at=zeros(slots + 1, CODEBOOKS, AUDIO_IDS, dtype=torch.int32),
            latest=zeros(slots + 1, CODEBOOKS, dtype=torch.int64),
        )
        self.chosen = [zeros(rows, mixture.choices, dtype=torch.int32) for mixture in model.weights.moe_layers]
        self.logits, self.codes = zeros(slots, CODEBOOKS, AUDIO_IDS), zeros(slots, CODEBOOKS, dtype=torch.int64)
        self._indices = zeros(rows * (4 + _COLUMNS), dtype=torch.int64)
        self._table_starts = torch.arange(_COLUMNS, device=model.device) * AUDIO_IDS
        self._speakers, self._speaker = zeros(slots + 1, model.config.width), zeros(model.config.speaker_width)
        self._frames = zeros(WINDOWS[-1], CODEBOOKS, dtype=torch.int64)
        self._samples = zeros(WINDOWS[-1] * FRAME_SAMPLES)
        # The codec shares no tensor with the backbone, so it may run beside it.
        self.codec_stream: torch.cuda.Stream | None = None

        self.decode_graph = BucketedGraph(self._decode, buckets_up_to(slots, _BATCH_SIZES), padded)
        self.prefill_graph = BucketedGraph(self._prefill, _PREFILL_SIZES, padded)
        self.vocode = BucketedGraph(self._vocode, WINDOWS)

    def reset(self, slot: int, prompt: Prompt) -> None:
        sampler, first = self.sampler, len(prompt.rows) - 1
        # The segment's own random numbers, so that a batch never changes them.
        chances = np.random.default_rng(prompt.seed).random((prompt.limit, CODEBOOKS), np.float32)
        upload(sampler.chances[slot, first:], chances)
        upload(sampler.settings[slot], np.array(prompt.settings, np.float32))
        upload(sampler.latest[slot], prompt.rows[-1, :CODEBOOKS])
        sampler.drawn_at[slot].fill_(NEVER)
        if prompt.speaker is not None:
            upload(self._speaker, prompt.speaker.copy())  # A saved voice's array may be read-only.
            plain, (reduce, project) = Ops(self.model.ops.dtype), self.model.weights.speaker
            self._speakers[slot] = plain.linear(plain.linear(self._speaker, reduce), project)

    def slot_views(self, slot: int, positions: int) -> list[Tensor]:
        """All of a slot's state after so many positions."""
        sampler, cache = self.sampler, self.cache[:, slot * self.context :][:, :positions]
        by_slot = sampler.settings, sampler.chances, sampler.drawn_at, sampler.latest, self._speakers
        return [cache, *(tensor[slot] for tensor in by_slot)]

    def prefill(self, chunks: Sequence[PrefillChunk]) -> None:
        """Runs at most `prefill_rows` positions in all."""
        size = self.prefill_graph.bucket_for(sum(len(piece.positions) for piece in chunks))
        indices = np.zeros((4 + _COLUMNS, size), np.int64)
        slots, starts, positions, is_speaker = indices[:4]
        slots[:] = self.slots
        for rows, (slot, prompt, span) in chunk_rows(chunks):
            slots[rows], positions[rows], indices[4:, rows] = slot, span, prompt.rows[span.start : span.stop].T
            is_speaker[rows.start] = prompt.speaker is not None and span.start == 0
        starts[:] = slots * self.context
        upload(self._indices, indices.ravel())
        self.prefill_graph(size)

    def decode_step(self, slots: Sequence[int], positions: Sequence[int]) -> Callable[[], NDArray[Any]]:
        """Launches one row for each slot, which reads its latest codes at that position: [rows, codebooks]."""
        count, size = len(slots), self.decode_graph.bucket_for(len(slots))
        indices = np.zeros((3, size), np.int64)
        indices[0] = self.slots
        indices[0, :count], indices[2, :count] = slots, positions
        indices[1] = indices[0] * self.context
        upload(self._indices, indices.ravel())
        self.decode_graph(size)
        return download(self.codes[:count])

    def vocode_window(self, frames: NDArray[np.int64], kept: range) -> Callable[[], Samples]:
        """Launches the codec on at most the largest window, for the samples of the `kept` frames."""
        with torch.cuda.stream(self.codec_stream) if self.codec_stream else nullcontext():
            upload(self._frames, frames)
            (self.vocode if len(frames) in WINDOWS else self._vocode)(len(frames))
            return download(self._samples[kept.start * FRAME_SAMPLES : kept.stop * FRAME_SAMPLES])

    def _decode(self, size: int) -> None:
        model, (slots, starts, positions) = self.model, self._indices[: 3 * size].view(3, size)
        x = model.ops.embed_latest(model.weights.embeddings, self.sampler, slots, CODEBOOKS * AUDIO_IDS + TEXT_PAD)
        residual = model.run(x, self.cache, CacheRows(starts, positions, True), self.chosen)
        draws = SampleRows(slots, positions, self.logits[:size], self.codes[:size])
        model.ops.sample(model.raw_logits(residual), self.sampler, draws)

    def _prefill(self, size: int) -> None:
        indices = self._indices[: (4 + _COLUMNS) * size].view(-1, size)
        slots, starts, positions, is_speaker = indices[:4]
        x = F.embedding(indices[4:].T + self._table_starts, self.model.weights.embeddings).sum(1, dtype=torch.float32)
        x = self._speakers[slots].where(is_speaker[:, None].bool(), x)
        self.model.run(x, self.cache, CacheRows(starts, positions, False), self.chosen)

    def _vocode(self, size: int) -> None:
        self._samples[: size * FRAME_SAMPLES] = self.codec.decode(self._frames[:size])
