"""The tests' speech recogniser: the product's Whisper on oneDNN, with 8-bit weights. It takes under half the time."""

from functools import partial

import torch

from vox8.eval.transcriber import Transcriber
from vox8.ops.cpu_gemm import float_gemm
from vox8.quant.integer import round_weight

QUERIES_A_BLOCK = 250  # Their scores stay in the CPU's cache.


class Judge(Transcriber):
    def __init__(self):
        super().__init__()
        for module in self._model.modules():
            if isinstance(module, torch.nn.Linear):
                module.forward = partial(integer_linear, round_weight([module.weight.data], 8).pack(), module.bias)
        for layer in self._model.model.encoder.layers:
            layer.self_attn.forward = partial(encoder_attention, layer.self_attn)

    def word_error_rate(self, expected, samples, sample_rate):
        errors, words = self.word_errors(expected, self.transcribe(samples, sample_rate))
        return errors / words


def integer_linear(packed, bias, x):
    y = packed(x.flatten(0, -2)).unflatten(0, x.shape[:-1])
    return y if bias is None else y.add_(bias)


def encoder_attention(module, hidden_states, **_):
    """Unmasked self-attention over [batch, frames, width]. Like transformers' own, it returns a pair."""

    def heads(project):  # [batch x heads, frames, dim]
        return project(hidden_states).unflatten(2, (module.num_heads, -1)).transpose(1, 2).flatten(0, 1)

    queries, keys, values = heads(module.q_proj) * module.scaling, heads(module.k_proj), heads(module.v_proj)
    blocks = [
        float_gemm(float_gemm(rows, k).softmax(-1), v)
        for q, k, v in zip(queries.contiguous(), keys.contiguous(), values.mT.contiguous(), strict=True)
        for rows in q.split(QUERIES_A_BLOCK)
    ]
    attended = torch.cat(blocks).view(len(hidden_states), -1, *queries.shape[1:]).transpose(1, 2).flatten(2)
    return module.out_proj(attended), None
