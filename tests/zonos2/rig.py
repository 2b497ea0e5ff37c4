"""Tiny ZONOS2 models in each published format, written as Zyphra's converter lays them out, and ways to drive one."""

import json
import re
from pathlib import Path

import gguf
import numpy as np
import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from vox8.models.batching import PrefillChunk
from vox8.models.interface import SPEAKER_VECTOR, SegmentRequest
from vox8.models.registry import AnyLoadOptions, AnySpeechOptions
from vox8.models.zonos2.executor import Executor
from vox8.models.zonos2.load import read_model
from vox8.models.zonos2.options import Zonos2Options
from vox8.models.zonos2.prompt import build_prompt, sampler_settings
from vox8.models.zonos2.sources import open_source
from vox8.ops import sampling

VECTORS = Path(__file__).with_name("vectors")
CASES = json.loads((VECTORS / "cases.json").read_text(encoding="utf-8"))
EXPECTED = load_file(VECTORS / "expected.safetensors")
SPEAKER = EXPECTED["speaker_embedding"].numpy()
CPU = torch.device("cpu")
# Values that fall in the case's buckets, most of them on an edge.
ALL_ROWS = {"speaking_rate": 17, "lufs": -18.5, "estimated_snr": 75, "max_pause": 0.2}
ALL_ROWS |= {"estimated_bandlimit_hz": 48000, "leading_silence_s": 0.05, "trailing_silence_s": 0.1}


def take_of(case, seed=0, **options):
    request = CASES[case]["request"]
    options |= {"clean_speaker_background": request["clean"], "accurate_mode": request["accurate"]}
    options |= ALL_ROWS if case == "full" else {}
    clip = {SPEAKER_VECTOR: SPEAKER} if request["speaker"] else None
    return SegmentRequest(request["text"], seed, AnySpeechOptions(**options), clip=clip)


def model_of(path, **options):
    return read_model(open_source(path), AnyLoadOptions(**options), CPU)


def forced(model, case):
    """The logits after the prompt and each forced row, and each mixture's choices at every position."""
    prompt, executor = build_prompt(take_of(case), 256, 2048), Executor(model, None, 2, 256)
    last = len(prompt.rows) - 1
    executor.reset(1, prompt)
    executor.prefill([PrefillChunk(1, prompt, range(last))])
    logits, routes = [], [[chosen[:last].clone() for chosen in executor.chosen]]
    for position, row in enumerate([prompt.rows[-1].tolist(), *CASES[case]["forced_rows"]], last):
        executor.sampler.latest[1] = torch.tensor(row[:9])
        executor.decode_step([1], [position])
        logits.append(executor.logits[0].clone())
        routes.append([chosen[:1].clone() for chosen in executor.chosen])
    return torch.stack(logits), [torch.cat(layer) for layer in zip(*routes, strict=True)]


def speak(runner, takes):
    """As the scheduler does: each step is read after the next one is launched. Gives each take's chunks and end."""
    chunks, ends, unread = [[] for _ in takes], [None] * len(takes), None
    for slot, take in enumerate(takes):
        runner.start(slot, runner.prepare(take))
    while slots := [slot for slot, end in enumerate(ends) if not end]:
        launched, unread = unread, (slots, runner.step(slots))
        for slot, (samples, end, _) in zip(launched[0], launched[1](), strict=True) if launched else ():
            chunks[slot] += [samples] * bool(len(samples))
            ends[slot] = ends[slot] or end
    for slot in range(len(takes)):
        runner.release(slot)
    return chunks, ends


def sampler_vectors(rows_each=1):
    """The three settings in one batch, and their distributions."""
    with safe_open(VECTORS / "sampler.safetensors", "pt") as file:
        names = sorted(file.metadata())
        chosen = [Zonos2Options(**json.loads(file.metadata()[name].replace("topk", "top_k"))) for name in names]
        logits, history = file.get_tensor("logits"), file.get_tensor("history")
        wanted = torch.stack([file.get_tensor(f"probs.{name}") for name in names])
    count = 3 * rows_each
    drawn_at = torch.full((count, 9, 1026), sampling.NEVER, dtype=torch.int32)
    for position, row in enumerate(history):
        drawn_at[:, torch.arange(9), row] = position
    settings = torch.tensor([sampler_settings(options) for options in chosen]).repeat(rows_each, 1)
    chances = torch.rand(count, 61, 9, generator=torch.Generator().manual_seed(0))
    codes = torch.zeros(2, count, 9, dtype=torch.int64)
    draws = sampling.SampleRows(torch.arange(count), torch.full((count,), 60), logits.repeat(count, 1, 1), codes[0])
    return sampling.Sampler(15.0, 1024, settings, chances, drawn_at, codes[1]), draws, wanted


def write_gguf(path, architecture, keys, tensors):
    """A tensor is an array, or its blocks and their type."""
    writer = gguf.GGUFWriter(path, architecture)
    for key, value in keys.items():
        add = {int: writer.add_uint32, float: writer.add_float32, list: writer.add_array}[type(value)]
        add(f"{architecture}.{key}", value)
    for name, tensor in tensors.items():
        values, kind = tensor if isinstance(tensor, tuple) else (tensor, None)
        writer.add_tensor(name, np.ascontiguousarray(values), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


BACKBONE_KEYS = {
    **{"block_count": 7, "context_length": 1024, "embedding_length": 64, "head_dim": 64, "feed_forward_length": 96},
    **{"attention.head_count": 4, "attention.head_count_kv": 2, "expert_count": 8, "n_codebooks": 9},
    **{"codebook_size": 1024, "audio_vocab": 1026, "eoa_id": 1024, "audio_pad_id": 1025, "text_vocab": 519},
    **{"speaker.embedding_dim": 2048, "speaker.lda_dim": 32, "rope.freq_base": 10000.0, "logit_softcap": 15.0},
    **{"attention.layer_norm_rms_epsilon": 1e-5, "attention.qk_norm_epsilon": 1e-6},
    "expert_used_count_per_layer": [0, 0, 1, 1, 1, 2, 0],
}


def backbone_tensors():
    native = {name: tensor.float().numpy() for name, tensor in load_file(VECTORS / "model.safetensors").items()}
    out = {f"audio_embd.{book}.weight": native[f"multi_embedder.embedders.{book}.weight"] for book in range(9)}
    out |= {"text_embd.weight": native["multi_embedder.embedders.9.weight"]}
    out |= {"output_norm.weight": native["out_norm.weight"], "output.weight": native["multi_output.weight"]}
    for leaf in ("weight", "bias"):
        out[f"spk_lda.{leaf}"] = native[f"speaker_lda_projection.{leaf}"]
        out[f"spk_proj.{leaf}"] = native[f"speaker_projection.{leaf}"]
    same = {"attn_norm": "attention_norm", "ffn_norm": "ffn_norm", "attn_q": "attention.wq"}
    same |= {"attn_output": "attention.wo", "attn_gate": "attention.gater", "ffn_down": "feed_forward.w_out"}
    same |= {f"router_mlp{index}": f"feed_forward.router.router_mlp.{index}" for index in (0, 2, 4)}
    same |= {"router_down": "feed_forward.router.down_proj", "router_norm": "feed_forward.router.rmsnorm_eda"}
    for index in range(7):
        layer = {name.split(".", 2)[2]: values for name, values in native.items() if f"layers.{index}." in name}
        block = {
            f"{new}.{leaf}": layer.get(f"{old}.{leaf}") for new, old in same.items() for leaf in ("weight", "bias")
        }
        block["attn_k.weight"], block["attn_v.weight"] = layer["attention.wkv.weight"]
        block["attn_temp"] = np.abs(layer["attention.temp"]).ravel()
        if (both := layer.get("feed_forward.experts.w13")) is None:
            block["ffn_up.weight"], block["ffn_gate.weight"] = layer["feed_forward.w_in.weight"]
        else:
            block["ffn_gate_exps.weight"], block["ffn_up_exps.weight"] = both[:, 0::2], both[:, 1::2]
            block["ffn_down_exps.weight"] = layer["feed_forward.experts.w2"]
            block["router_eda_scale"] = layer.get("feed_forward.router.router_states_scale")
            block["router_bias"] = layer["feed_forward.router.balancing_biases"]
        out |= {f"blk.{index}.{name}": values for name, values in block.items() if values is not None}
    return out


def random_dac():
    """transformers' whole model, loud enough that a wrong window shows."""
    from transformers import DacConfig, DacModel

    torch.manual_seed(0)
    sizes = {"encoder_hidden_size": 2, "decoder_hidden_size": 32, "downsampling_ratios": [2, 4, 8, 8]}
    dac = DacModel(DacConfig(**sizes, n_codebooks=9, sampling_rate=44100)).requires_grad_(False).eval()
    for name, values in dac.named_parameters():
        if name.endswith("alpha"):
            values.uniform_(0.5, 1.5)
        else:
            gain = 0.5 if "res_unit" in name else 1
            values.normal_(0, 0.02 if values.ndim == 1 else gain * values[0].numel() ** -0.5)
    return dac


def write_dac_gguf(dac, path):
    tensors, books = {}, dac.quantizer.quantizers
    for name, values in dac.decoder.state_dict().items():
        name = re.sub(r"res_unit(\d)", lambda unit: f"res{int(unit[1]) - 1}", name)
        for old, new in {"^conv1": "conv_in", "^conv2": "conv_out", "^snake1": "snake_out", "conv_t1": "convt"}.items():
            name = re.sub(old, new, name)
        name = re.sub(r"block\.(\d)", r"b\1", re.sub(r"(block\.\d\.snake)1", r"\1", name))
        tensors[f"dec.{name}"] = (values if name.endswith("weight") else values.reshape(-1, 1)).numpy()
        if name.endswith("alpha"):
            tensors[f"dec.{name.replace('alpha', 'inv_alpha')}"] = 1 / (tensors[f"dec.{name}"] + 1e-9)
    for index, book in enumerate(books):
        tensors[f"quant.{index}.table"] = (book.codebook.weight @ book.out_proj.weight[..., 0].T).numpy()
    tensors["quant.bias"] = sum(book.out_proj.bias for book in books).numpy()
    write_gguf(path, "dac", {"latent_dim": dac.config.hidden_size, "decoder_dim": 32}, tensors)


def random_ecapa():
    from transformers.models.qwen2_5_omni.modeling_qwen2_5_omni import ECAPA_TimeDelayNet, Qwen2_5OmniDiTConfig

    torch.manual_seed(0)
    sizes = {"enc_channels": [32, 32, 32, 32, 96], "enc_attention_channels": 12, "enc_se_channels": 6}
    config = Qwen2_5OmniDiTConfig(mel_dim=128, enc_dim=2048, enc_res2net_scale=8, **sizes)
    return ECAPA_TimeDelayNet(config).half().float().requires_grad_(False).eval()


def write_ecapa_gguf(ecapa, path):
    tensors = {
        name: (values.permute(2, 0, 1).half() if values.ndim == 3 else values).numpy()
        for name, values in ecapa.state_dict().items()
    }
    write_gguf(path, "ecapa-tdnn", {"enc_dim": 2048}, tensors | {"mel_window": torch.hann_window(1024).numpy()})


def write_module(module, folder):
    folder.mkdir()
    save_file(module.state_dict(), folder / "model.safetensors")
