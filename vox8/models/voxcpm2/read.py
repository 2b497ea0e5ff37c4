"""From a model folder's files to a model on the plain ops."""

from pathlib import Path

from vox8.errors import LoadError
from vox8.models.voxcpm2.config import Config
from vox8.models.voxcpm2.model import Model
from vox8.models.voxcpm2.schedule import build_schedule
from vox8.models.voxcpm2.vocoder import load_vocoder
from vox8.models.voxcpm2.weights import Precision, load_weights
from vox8.ops.plain import Ops
from vox8.quant.checkpoint import Checkpoint
from vox8.settings import Adapter


def read_model(folder: Path, config: Config, precision: Precision, adapters: tuple[Adapter, ...] = ()) -> Model:
    if adapters:
        raise LoadError("LoRA adapters are not supported")
    main = Checkpoint.find(folder, "model.safetensors", "pytorch_model.bin")
    # The vocoder goes first, while there is room for its float32 form.
    vocoder = load_vocoder(
        Checkpoint.find(folder, "audiovae.safetensors", "audiovae.pth"), config.audio_vae_config, precision
    )
    weights, ops = load_weights(main, config, precision), Ops(precision.dtype)
    return Model(config, weights, vocoder, build_schedule(ops, weights, config), ops)
