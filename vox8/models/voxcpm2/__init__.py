"""VoxCPM2: two language models that condition a flow model, which makes 160 ms of latents a step."""

from vox8.loading.folder import architecture
from vox8.models.flow_options import FlowOptions
from vox8.models.interface import Family

FAMILY = Family(
    name="voxcpm2",
    title="VoxCPM2",
    find=lambda folder: folder if architecture(folder) == "voxcpm2" else None,
    speech_options=FlowOptions,
    takes_fp8_and_lora=True,
    memory_advice="fewer slots, a shorter context or optimize:false",
)
