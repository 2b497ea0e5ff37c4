"""Defaults that depend on the device."""

import torch

_SLOTS = 8, 32, 64, 128, 192  # At 192, the DiT's GEMMs fill an H100's 132 SMs in whole waves.
_SMALL_CARD_BYTES = 17 << 30  # It keeps to the 4 GB budget, which leaves room for an LLM.
_CARD_BYTES_A_SLOT = 400 << 20  # seven times what a slot takes


def default_slots(device: torch.device) -> int:
    """8 on a CPU and up to 16 GB, 32 at 24 GB, and 192 at 80 GB. Memory that others hold does not count."""
    free = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else 0
    return (
        max(slots for slots in _SLOTS if slots * _CARD_BYTES_A_SLOT <= free) if free >= _SMALL_CARD_BYTES else _SLOTS[0]
    )
