"""Zyphra's ZONOS2: bytes of text and a speaker vector, through a mixture of experts, to the codes of a DAC."""

from vox8.models.interface import Family
from vox8.models.zonos2.files import CODEC, GGUF_REPO, SPEAKER_ENCODER, find_backbone
from vox8.models.zonos2.options import Zonos2LoadOptions, Zonos2Options

FAMILY = Family(
    name="zonos2",
    title="ZONOS2",
    find=find_backbone,
    speech_options=Zonos2Options,
    load_options=Zonos2LoadOptions,
    takes_style=False,
    segment_seconds=10.0,  # about the 150 characters at which Zyphra's own long-form code splits
    memory_advice="expert_cache:128, fewer slots or a shorter context",
    hub_files={GGUF_REPO.lower(): ["zonos2-q8_0.gguf", CODEC[0], SPEAKER_ENCODER[0]]},
)
