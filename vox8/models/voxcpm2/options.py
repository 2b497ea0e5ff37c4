"""VoxCPM2's speech options."""

from typing import Literal

from pydantic import Field

from vox8.models.flow_options import FlowOptions

Solver = Literal["euler", "multistep"]


class VoxCPM2Options(FlowOptions):
    solver: Solver = Field(
        default="euler", description="`multistep` is of second order (Adams-Bashforth), at the same cost a step."
    )
