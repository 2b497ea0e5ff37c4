"""Putting a model on Triton kernels and CUDA graphs, with everything compiled before the first request."""

from dataclasses import replace

from vox8.models.voxcpm2.model import Model
from vox8.models.voxcpm2.steps import Steps
from vox8.nn.graphs import GraphBranch, Sized
from vox8.ops.triton.fused import FusedOps
from vox8.ops.triton.launch import Card, Variant, compile_all


def list_kernels(steps: Steps, ops: FusedOps) -> list[Variant]:
    with ops.launch.noting() as variants:
        for sized in steps.all:
            if sized is not steps.patch:  # It only repeats two of the others.
                for size in sized.sizes:
                    sized.function(size)
    return list(variants)


def tuned_steps(model: Model, card: Card, slots: int, context: int, usual_solver_steps: int) -> Steps:
    ops = FusedOps(model.ops.dtype, card)
    steps = Steps(replace(model, ops=ops), slots, context, usual_solver_steps)
    compile_all(list_kernels(steps, ops), model.device)
    steps.branch = GraphBranch()
    Sized.capture(steps.all)
    return steps
