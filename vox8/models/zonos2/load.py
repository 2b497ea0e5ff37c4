"""From a backbone's file to a runner on the fastest path that gives right audio."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from vox8.errors import LoadError, SynthesisError
from vox8.models.zonos2 import files, selfcheck
from vox8.models.zonos2.codec import Codec, read_codec
from vox8.models.zonos2.config import SAMPLE_RATE
from vox8.models.zonos2.model import Model
from vox8.models.zonos2.runner import Zonos2Runner
from vox8.models.zonos2.sources import Source, open_source
from vox8.models.zonos2.speaker import CLIP_RATE, SpeakerEncoder, read_speaker_encoder
from vox8.models.zonos2.steps import Steps
from vox8.models.zonos2.weights import Precision, read_weights
from vox8.nn.device import choose_device, device_name, has_bfloat16, working_on
from vox8.nn.experts import ExpertCache
from vox8.nn.tuning import PLAIN, first_working_path
from vox8.ops.mixture import MixtureOps
from vox8.runner import SPEAKER_VECTOR, RunnerInfo
from vox8.settings import LoadOptions
from vox8.settings.speech import ZONOS2_OPTIONS

if TYPE_CHECKING:
    from vox8.ops.triton.launch import Card

log = logging.getLogger(__name__)

# A position is only 12 ms, and a slow speaker may take twice the expected time. More slots would pass 10 GB.
_OWN_DEFAULTS = {"context": 2048, "slots": 4}
_SEGMENT_SECONDS = 10.0  # about the 150 characters at which Zyphra's own long-form code splits


def load(backbone: Path, options: LoadOptions) -> Zonos2Runner:
    if options.lora or options.quantization.startswith("fp8"):
        refused = "lora" if options.lora else f"quantization:{options.quantization}"
        raise LoadError(f"{refused} needs a VoxCPM2 model, and {backbone} holds ZONOS2")
    source, folder, device = open_source(backbone), backbone.parent, choose_device(options.device)
    if options.threads:
        torch.set_num_threads(options.threads)
    try:
        with working_on(device):
            codec = read_codec(files.find_companion(folder, files.CODEC), device)
            encoder = read_speaker_encoder(files.find_companion(folder, files.SPEAKER_ENCODER), device)
            return build_runner(read_model(source, options, device), codec, encoder, folder, options)
    except SynthesisError as error:
        hint = "expert_cache:128, fewer slots or a shorter context may load"
        raise LoadError(f"cannot load {backbone}: {error}; {hint}") from None


def read_model(source: Source, options: LoadOptions, device: torch.device, dtype: torch.dtype | None = None) -> Model:
    dtype = dtype or (torch.bfloat16 if has_bfloat16(device) else torch.float32)
    home = torch.device("cpu") if options.expert_cache else device
    weights = read_weights(
        source, Precision(device, dtype, dtype if options.quantization == "none" else torch.int8, home)
    )
    cache = None
    if options.expert_cache and weights.mixtures:
        cache = ExpertCache([mixture.experts for mixture in weights.mixtures], options.expert_cache, device)
    return Model(source.config, weights, MixtureOps(dtype), cache)


def build_runner(
    model: Model, codec: Codec, encoder: SpeakerEncoder, folder: Path, options: LoadOptions
) -> Zonos2Runner:
    unset = _OWN_DEFAULTS.keys() - options.model_fields_set
    options = options.model_copy(update={name: _OWN_DEFAULTS[name] for name in unset})
    context = min(options.context, model.config.max_length)

    def checked_steps(card: "Card") -> Steps:
        from vox8.models.zonos2.tuned import tuned_steps

        steps = tuned_steps(model, codec, card, options.slots, context)
        selfcheck.check(steps, codec)
        return steps

    tuned, path, reason = None, PLAIN, ""
    if options.optimize and model.device.type == "cuda":
        tuned, path, reason = first_working_path(model.device, checked_steps)
    steps = tuned or Steps(model, codec, options.slots, context)
    torch.cuda.empty_cache()
    if reason:
        log.warning("using %s, because %s", path, reason)
    weights = "BF16 weights" if model.ops.dtype == torch.bfloat16 else "float32 weights"
    experts = "" if options.quantization == "none" else "8-bit experts"
    manner = "an expert cache" if model.expert_cache else "CUDA graphs" if tuned else ""
    info = RunnerInfo(
        family="zonos2",
        folder=folder,
        sample_rate=SAMPLE_RATE,
        clip_rate=CLIP_RATE,
        clip_encoder=SPEAKER_VECTOR,
        slots=options.slots,
        device=device_name(model.device),
        path=", ".join(filter(None, (weights, experts, path, manner))),
        fallback_reason=reason,
        clone_modes=("reference",),
        takes_style=False,
        own_options=ZONOS2_OPTIONS,
        segment_seconds=_SEGMENT_SECONDS,
    )
    return Zonos2Runner(steps, encoder, info)
