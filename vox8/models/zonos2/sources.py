"""The backbone's tensors under their native names, from a native checkpoint or a GGUF file."""

import re
from pathlib import Path
from typing import Protocol

from torch import Tensor

from vox8.errors import LoadError
from vox8.loading.checkpoint import Checkpoint
from vox8.loading.documents import read_document
from vox8.loading.gguf_file import GgufFile
from vox8.models.zonos2.config import AUDIO_PAD, CODEBOOKS, END_OF_AUDIO, TEXT_PAD, Config, Params

_TRAINING_LEFTOVERS = (".router.ent_denom", ".router.normalized_entropy")
# Each in turn, as regular expressions. A {} is where the names of two halves go.
_GGUF_NAMES = {
    "^layers": "blk",
    "multi_embedder.embedders.9": "text_embd",
    "multi_embedder.embedders": "audio_embd",
    "speaker_lda_projection": "spk_lda",
    "speaker_projection": "spk_proj",
    "out_norm": "output_norm",
    "multi_output": "output",
    "attention_norm": "attn_norm",
    "attention.wq": "attn_q",
    "attention.wkv": "attn_{}",
    "attention.wo": "attn_output",
    "attention.temp": "attn_temp",
    "attention.gater": "attn_gate",
    "feed_forward.w_in": "ffn_{}",
    "feed_forward.w_out": "ffn_down",
    "feed_forward.experts.w13": "ffn_{}_exps.weight",
    "feed_forward.experts.w2": "ffn_down_exps.weight",
    "feed_forward.router.down_proj": "router_down",
    "feed_forward.router.router_mlp.": "router_mlp",
    "feed_forward.router.rmsnorm_eda": "router_norm",
    "feed_forward.router.router_states_scale": "router_eda_scale",
    "feed_forward.router.balancing_biases": "router_bias",
}
_GGUF_SIZES = {
    "width": "embedding_length",
    "hidden": "feed_forward_length",
    "heads": "attention.head_count",
    "key_heads": "attention.head_count_kv",
    "head_dim": "head_dim",
    "experts": "expert_count",
    "speaker_width": "speaker.embedding_dim",
    "speaker_rank": "speaker.lda_dim",
    "max_length": "context_length",
    "eps": "attention.layer_norm_rms_epsilon",
    "head_eps": "attention.qk_norm_epsilon",
    "rope_theta": "rope.freq_base",
    "logit_cap": "logit_softcap",
}
_GGUF_FIXED = {"n_codebooks": CODEBOOKS, "eoa_id": END_OF_AUDIO, "audio_pad_id": AUDIO_PAD, "text_vocab": TEXT_PAD}


class WeightSource(Protocol):
    config: Config

    def take(self, name: str, *shape: int) -> Tensor: ...

    def halves(self, name: str, meanings: tuple[str, str], *shape: int) -> tuple[Tensor, ...]:
        """The two tensors of this shape that a native checkpoint keeps as one, in its order."""

    def finish(self) -> None:
        """Fails if a tensor has not been taken."""


def open_source(path: Path) -> WeightSource:
    return GgufSource(path) if path.suffix == ".gguf" else NativeSource(path)


class NativeSource:
    def __init__(self, path: Path) -> None:
        params = path.with_name("params.json")
        self.config = (read_document(params, Params) if params.exists() else Params()).config()
        self._file = Checkpoint(path, lambda name: name.replace(".parametrizations.weight.original", ".weight"))

    def take(self, name: str, *shape: int) -> Tensor:
        return self._file.take(name, *shape)

    def halves(self, name: str, meanings: tuple[str, str], *shape: int) -> tuple[Tensor, ...]:
        if len(shape) == 2:
            return self.take(name, 2, *shape).unbind(0)
        experts, rows, columns = shape  # An expert's two matrices alternate by row.
        return self.take(name, experts, 2 * rows, columns).unflatten(1, (rows, 2)).unbind(2)

    def finish(self) -> None:
        for name in self._file.names:
            if any(leftover in name for leftover in _TRAINING_LEFTOVERS):
                self._file.take_any(name)
        self._file.finish()


class GgufSource:
    def __init__(self, path: Path) -> None:
        self._file = file = GgufFile(path, "zonos2")
        for key, value in _GGUF_FIXED.items():
            if file.setting(key) != value:
                raise LoadError(f"{path} has zonos2.{key} {file.setting(key)}, and vox8 knows only {value}")
        choices = tuple(file.setting("expert_used_count_per_layer"))
        routers = (file.shape(f"blk.{layer}.router_down.weight")[0] for layer, count in enumerate(choices) if count)
        sizes = {field: file.setting(key) for field, key in _GGUF_SIZES.items()}
        self.config = Config(choices, router_width=next(routers, 0), **sizes)

    def take(self, name: str, *shape: int) -> Tensor:
        return self._file.take(_gguf_name(name), *shape)

    def halves(self, name: str, meanings: tuple[str, str], *shape: int) -> tuple[Tensor, ...]:
        return tuple(self._file.take(_gguf_name(name).format(meaning), *shape) for meaning in meanings)

    def finish(self) -> None:
        self._file.finish()


def _gguf_name(name: str) -> str:
    for native, stored in _GGUF_NAMES.items():
        name = re.sub(native, stored, name)
    return name
