"""VoxCPM2's arithmetic, over state that is passed in. It knows neither the device nor how rows are batched."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from vox8.models.voxcpm2.config import Config
from vox8.models.voxcpm2.schedule import Schedule
from vox8.models.voxcpm2.vocoder import Vocoder
from vox8.models.voxcpm2.weights import Weights
from vox8.ops.operands import CacheRows
from vox8.ops.plain import Ops


class State(NamedTuple):
    """Each slot's KV caches and other state. A scratch slot, of one position, takes the padding rows' writes."""

    base_cache: Tensor
    residual_cache: Tensor
    flow_context: Tensor  # [slots + 1, 2 + frames, width]: both LMs' conditions, then the previous patch
    stop_margin: Tensor  # [slots + 1]: above zero if the next patch is the last
    vocoder_history: Tensor


@dataclass(frozen=True)
class Model:
    config: Config
    weights: Weights
    vocoder: Vocoder
    schedule: Schedule
    ops: Ops

    @property
    def device(self) -> torch.device:
        return self.schedule.times.device

    def new_state(self, slots: int, context: int) -> State:
        config, entries = self.config, slots * context + 1
        return State(
            self.weights.base_lm.new_cache(entries, self.ops.dtype),
            self.weights.residual_lm.new_cache(entries, self.ops.dtype),
            torch.zeros(slots + 1, 2 + config.patch_size, config.dit_config.hidden_dim, device=self.device),
            torch.zeros(slots + 1, device=self.device),
            self.vocoder.decoder.new_history(slots + 1),
        )

    def embed_patches(self, patches: Tensor) -> Tensor:
        """[rows, frames, latent] -> [rows, LM width]."""
        ops, weights = self.ops, self.weights
        rows = torch.cat(
            [weights.encoder_token.expand(len(patches), 1, -1), ops.linear(patches, weights.encoder_in)], 1
        )
        return ops.linear(weights.encoder.run_local(ops, rows, slice(0, 1)), weights.encoder_to_lm)

    def advance(
        self, state: State, embedded: Tensor, patches: Tensor, is_audio: Tensor | None, rows: CacheRows, slots: Tensor
    ) -> None:
        """Runs positions through both LMs, and leaves in `slots` the conditions and stop margin for the next patch.

        `patches` is zero under text. `is_audio` is [rows, 1], or None if every row is audio.
        """
        ops, weights, levels = self.ops, self.weights, self.config.scalar_quantization_scale
        hidden = weights.base_lm.run_cached(ops, embedded, state.base_cache, rows)
        code = (ops.linear(hidden, weights.quantizer_in).tanh() * levels).round() / levels
        semantic = ops.linear(code, weights.quantizer_out)
        if is_audio is not None:
            semantic, embedded = semantic.where(is_audio, hidden), embedded * is_audio
        fused = ops.linear(torch.cat([semantic, embedded], 1), weights.fusion)
        acoustic = weights.residual_lm.run_cached(ops, fused, state.residual_cache, rows)
        context = [
            ops.linear(semantic[:, None], weights.lm_to_dit),
            ops.linear(acoustic[:, None], weights.residual_to_dit),
            ops.linear(patches, weights.dit_previous),
        ]
        stop = ops.linear(semantic, weights.stop_hidden)  # After a PyTorch op it could not load its weights early.
        state.flow_context[slots] = torch.cat(context, 1)
        state.stop_margin[slots] = (F.silu(stop) * weights.stop_direction).sum(1)

    def solver_step(
        self, state: State, latents: Tensor, cfg_value: Tensor, cursors: Tensor, slots: Tensor, last: Tensor
    ) -> None:
        """One solver step, in place, on `latents` [rows, frames, latent], their `cursors` and their `last` velocity."""
        ops, weights, schedule = self.ops, self.weights, self.schedule
        rows = ops.flow_rows(state.flow_context, slots, schedule.times, cursors, latents, weights.dit_in)
        length = rows.shape[2]
        hidden = weights.dit.run_local(ops, rows.flatten(0, 1), slice(length - latents.shape[1], length))
        velocity = ops.linear(hidden, weights.dit_out).view(len(latents), 2, -1)
        ops.guided_step(latents, velocity, cfg_value, schedule.sizes, cursors, last)

    def vocode(self, state: State, latents: Tensor, slots: Tensor) -> Tensor:
        """[rows, frames, latent] -> [rows, samples], going on from each slot's earlier audio."""
        # As 8-byte words: indexing moves one element a thread, whatever its size.
        words, dtype = state.vocoder_history.view(torch.int64), state.vocoder_history.dtype
        samples, history = self.vocoder.decode(self.ops, latents, words[slots].view(dtype))
        words[slots] = history.view(torch.int64)
        return samples
