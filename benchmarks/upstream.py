"""The `voxcpm` package under teacher forcing: it gets our noise, and goes on from our patches."""

from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from numpy.typing import NDArray


def load_upstream(folder: Path, dtype: str, device: str) -> Any:
    from voxcpm.model.voxcpm2 import VoxCPM2Model, VoxCPMConfig

    config = VoxCPMConfig.model_validate_json((folder / "config.json").read_text())
    config.dtype = dtype
    with mock.patch.object(VoxCPMConfig, "model_validate_json", return_value=config):
        return VoxCPM2Model.from_local(str(folder), optimize=False, device=device)


def follow(
    upstream: Any, teacher: NDArray[np.float32], seed: int, **request: object
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """The patches that it would have made at each of the teacher's steps, and its audio of the teacher's patches."""
    solve, random, made = upstream.feat_decoder.solve_euler, np.random.default_rng(seed), []

    def forced(x: torch.Tensor, **rest: object) -> torch.Tensor:
        def as_latents(values: NDArray[np.float32]) -> torch.Tensor:
            return torch.from_numpy(values).view(1, x.shape[2], -1).transpose(1, 2).to(x)

        solved = solve(as_latents(random.standard_normal(x.numel(), np.float32)), **rest)
        made.append(solved.transpose(1, 2).flatten().float().cpu().numpy())
        return as_latents(teacher[len(made) - 1])

    with mock.patch.object(upstream.feat_decoder, "solve_euler", forced):
        audio = upstream.generate(max_len=len(teacher), **request)
    return np.stack(made), audio.flatten().numpy()
