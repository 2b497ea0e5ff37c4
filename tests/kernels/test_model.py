from dataclasses import replace

import numpy as np
import torch

from tests.compare import relative_error
from vox8.loading.folder import DEMO_FOLDER
from vox8.models.batching import PrefillChunk
from vox8.models.interface import SegmentRequest
from vox8.models.voxcpm2.config import Config
from vox8.models.voxcpm2.executor import DecodeRow, Executor
from vox8.models.voxcpm2.prompt import PromptBuilder
from vox8.models.voxcpm2.read import read_model
from vox8.models.voxcpm2.weights import Precision


def test_the_demo_model_on_kernels_makes_the_plain_paths_first_move(kernels, plain):
    config, device = Config.read(DEMO_FOLDER), torch.get_default_device()
    prompt = PromptBuilder(DEMO_FOLDER, config, 64).build(SegmentRequest("Hello", 0))
    noise, moves = np.random.default_rng(0).standard_normal(256, np.float32), []
    with torch.device("cpu"):
        model = read_model(DEMO_FOLDER, config, Precision(device, torch.float32, torch.float16, fp8=True))
        for ops in (kernels, plain):
            executor = Executor(replace(model, ops=ops), 2, 64, 10)
            executor.prefill([PrefillChunk(1, prompt, range(len(prompt.tokens)))])
            executor.solver_step(
                executor.load_rows(
                    [DecodeRow(1, len(prompt.tokens), noise, 2.0, executor.model.schedule.runs["euler", 10])]
                )
            )
            moves.append(executor.latents(1).flatten().cpu().numpy() - noise)
    assert relative_error(*moves) < 0.1
