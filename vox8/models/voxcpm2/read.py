"""From a model folder's files to a model on the plain ops."""

import re
from pathlib import Path

from vox8.loading.checkpoint import Checkpoint
from vox8.loading.lora import Lora
from vox8.models.voxcpm2.config import Config
from vox8.models.voxcpm2.model import Model
from vox8.models.voxcpm2.schedule import build_schedule
from vox8.models.voxcpm2.vocoder import load_vocoder
from vox8.models.voxcpm2.weights import LayerLinear, Precision, load_weights
from vox8.ops.plain import Ops
from vox8.quant.policy import WEIGHTS_FILE, read_policy
from vox8.settings import Adapter

VOCODER_PREFIX = "audio_vae."

_TOP_MODULE = re.compile(
    r"\b(audio_vae|base_lm|residual_lm|feat_encoder|feat_decoder|fsq_layer|stop_head"
    r"|(enc_to_lm|lm_to_dit|res_to_dit|fusion_concat|stop)_proj)\b"
)


def read_model(
    folder: Path,
    config: Config,
    precision: Precision,
    adapters: tuple[Adapter, ...] = (),
    layer_linear: LayerLinear | None = None,
) -> Model:
    lora = Lora(adapters)
    main, vocoder_file = open_checkpoints(folder)
    # The vocoder goes first, while there is room for its float32 form.
    vocoder = load_vocoder(vocoder_file, config.audio_vae_config, precision)
    del vocoder_file  # and with it a pickle's mapping
    weights, ops = load_weights(main, config, precision, lora, layer_linear), Ops(precision.dtype)
    return Model(config, weights, vocoder, build_schedule(ops, weights, config), ops)


def open_checkpoints(folder: Path) -> tuple[Checkpoint, Checkpoint]:
    """The model's tensors and the vocoder's, which an FP8 file carries inside it."""
    files = [WEIGHTS_FILE] if read_policy(folder) else [WEIGHTS_FILE, "model.safetensors", "pytorch_model.bin"]
    main = Checkpoint.find(folder, *files, rename=_published_name)
    inside = main.split_off(VOCODER_PREFIX)
    return main, inside if inside.names else Checkpoint.find(folder, "audiovae.safetensors", "audiovae.pth")


def _published_name(name: str) -> str:
    """A tensor's name without whatever an exporter wrapped the model in, such as `tts_model.`."""
    top = _TOP_MODULE.search(name)
    return name[top.start() :] if top else name
