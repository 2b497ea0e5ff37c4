"""Putting the model on Triton kernels and CUDA graphs, with everything compiled before the first request."""

from dataclasses import replace
from functools import partial

import torch

from vox8.models.zonos2.codec import Codec
from vox8.models.zonos2.model import Model
from vox8.models.zonos2.steps import Steps
from vox8.nn.graphs import Sized
from vox8.ops.triton.launch import Card, Variant, compile_all
from vox8.ops.triton.mixture import FusedMixtureOps
from vox8.ops.triton.snake import snake


def list_kernels(steps: Steps, ops: FusedMixtureOps) -> list[Variant]:
    with ops.launch.noting() as variants:
        for sized in (steps.step, steps.prefill):
            for size in sized.sizes:
                sized.function(size)
    return list(variants)


def tuned_steps(model: Model, codec: Codec, card: Card, slots: int, context: int) -> Steps:
    ops = FusedMixtureOps(model.ops.dtype, card)
    steps = Steps(replace(model, ops=ops), codec.with_snake(partial(snake, ops.launch)), slots, context, padded=True)
    compile_all(list_kernels(steps, ops), model.device)
    for size in steps.vocode.sizes:  # cuDNN chooses its kernels on a first run, which cannot be captured.
        steps.vocode(size)
    Sized.capture([steps.vocode], priority=0)
    steps.codec_stream = torch.cuda.Stream()
    if not model.expert_cache:  # That has the host look at each layer's choices, which no graph can wait for.
        Sized.capture([steps.step, steps.prefill])
    return steps
