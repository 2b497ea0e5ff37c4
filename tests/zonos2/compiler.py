"""Compiles ZONOS2's own kernels at the published widths, with no GPU and no weights. Usage: CAPABILITY [all]

Prints how many there are, and the most shared memory that one needs. Without `all`, it takes two forms of each.
"""

import sys
from dataclasses import replace
from types import SimpleNamespace

import torch

from tests.kernel_compiler import pretend_to_have
from vox8.models.zonos2.config import Params
from vox8.models.zonos2.load import read_model
from vox8.models.zonos2.steps import Steps
from vox8.models.zonos2.tuned import list_kernels
from vox8.ops.triton.launch import Card
from vox8.ops.triton.mixture import FusedMixtureOps
from vox8.settings import LoadOptions


def kernels_of(card, **options):
    def take(name, *shape):
        return torch.empty(shape, device="meta")

    config = Params(n_layers=4, moe_start_from_layer=1, special_topk_layers={2: 2}).config()
    source = SimpleNamespace(config=config, take=take, finish=lambda: None)
    source.halves = lambda name, meanings, *shape: [take(name, *shape)] * 2
    ops = FusedMixtureOps(torch.bfloat16, card)
    model = replace(read_model(source, LoadOptions(**options), torch.device("meta"), ops.dtype), ops=ops)
    return list_kernels(Steps(model, None, 16, 2048), ops)


if __name__ == "__main__":
    capability = int(sys.argv[1])
    pretend_to_have(capability)
    variants = kernels_of(Card.named(capability, 132 if capability == 90 else 28))
    if "all" not in sys.argv:
        own = [variant for variant in variants if variant.kernel.__name__ not in ("_product", "_rows")]
        variants = {form for order in (own, own[::-1]) for form in {each.kernel: each for each in order}.values()}
    print(len(variants), max(variant.compile().metadata.shared for variant in variants))
