"""VoxCPM2: two language models that condition a flow model, which makes 160 ms of latents a step."""

from vox8.loading.folder import architecture
from vox8.models.interface import Family
from vox8.models.voxcpm2.options import VoxCPM2Options

FAMILY = Family(
    name="voxcpm2",
    title="VoxCPM2",
    find=lambda folder: folder if architecture(folder) == "voxcpm2" else None,
    speech_options=VoxCPM2Options,
    takes_fp8_and_lora=True,
    memory_advice="fewer slots, a shorter context or optimize:false",
)
