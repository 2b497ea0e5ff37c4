"""A Whisper of whisper-base's size with random weights, for timing the aligner where there is no network."""

import json
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models

_WIDTH, _LAYERS, _HEADS, _MELS, _VOCABULARY, _FRAMES, _TOKENS = 512, 6, 8, 80, 51_865, 1500, 448
_NAMED = ("<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>", "<|endoftext|>")


def write_random_whisper(folder: Path) -> Path:
    """Each word, or each letter of one, is one token. That token is always likely, so no work is cut short."""
    folder.mkdir(parents=True, exist_ok=True)
    config = {"num_mel_bins": _MELS, "max_source_positions": _FRAMES, "max_target_positions": _TOKENS}
    config |= {"encoder_layers": _LAYERS, "decoder_layers": _LAYERS, "decoder_attention_heads": _HEADS}
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "generation_config.json").write_text(json.dumps({"alignment_heads": [[3 + h % 3, h] for h in range(8)]}))
    vocabulary = {name: index for index, name in enumerate(("any", *_NAMED))}
    Tokenizer(models.WordLevel(vocabulary, unk_token="any")).save(str(folder / "tokenizer.json"))

    shapes = {"encoder.conv1": (_WIDTH, _MELS, 3), "encoder.conv2": (_WIDTH, _WIDTH, 3)}
    shapes |= {"encoder.embed_positions": (_FRAMES, _WIDTH), "decoder.embed_positions": (_TOKENS, _WIDTH)}
    shapes["decoder.embed_tokens"], norms = (_VOCABULARY, _WIDTH), []
    for stack, attentions in (("encoder", ["self_attn"]), ("decoder", ["self_attn", "encoder_attn"])):
        norms.append(f"{stack}.layer_norm")
        for layer in (f"{stack}.layers.{index}" for index in range(_LAYERS)):
            norms += [f"{layer}.{name}_layer_norm" for name in (*attentions, "final")]
            shapes |= {f"{layer}.fc1": (4 * _WIDTH, _WIDTH), f"{layer}.fc2": (_WIDTH, 4 * _WIDTH)}
            for attention in attentions:
                shapes |= {f"{layer}.{attention}.{part}_proj": (_WIDTH, _WIDTH) for part in ("q", "k", "v", "out")}
    draw = np.random.default_rng(0)
    weights = {name: draw.standard_normal(shape, np.float32) / 50 for name, shape in shapes.items()}
    weights |= {name: np.ones(_WIDTH, np.float32) for name in norms}
    tensors = {f"{name}.weight": weight for name, weight in weights.items()}
    tensors |= {f"{name}.bias": np.zeros(len(weight), np.float32) for name, weight in weights.items()}
    tensors["decoder.layer_norm.bias"][0] = tensors["decoder.embed_tokens.weight"][0, 0] = 8
    save_file(tensors, str(folder / "model.safetensors"))
    return folder
