"""VoxCPM 1.5 and 0.5B, which LocalAI also sends to this backend, through the `voxcpm` package."""

from vox8.loading.folder import architecture
from vox8.models.flow_options import FlowOptions
from vox8.models.interface import Family

FAMILY = Family(
    name="voxcpm1",
    title="VoxCPM 1.x",
    find=lambda folder: folder if architecture(folder) in ("voxcpm", "") else None,  # 0.5B names none.
    takes_style=False,
    hub_names=("voxcpm1.5", "voxcpm-0.5b"),
    speech_options=FlowOptions,
    memory_advice="a shorter context",
)
