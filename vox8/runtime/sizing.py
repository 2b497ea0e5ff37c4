"""Defaults that depend on the device."""

import torch

_FEWEST_SLOTS, _MOST_SLOTS = 8, 128
_SMALL_CARD_BYTES = 17 << 30  # It keeps to the 4 GB budget, which leaves room for an LLM.
_CARD_BYTES_A_SLOT = 600 << 20  # ten times what a slot takes


def default_slots(device: torch.device) -> int:
    """A power of two: 8 on a CPU and up to 16 GB, 32 at 24 GB, 128 at 80 GB. Memory that others hold does not count."""
    free = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else 0
    if free < _SMALL_CARD_BYTES:
        return _FEWEST_SLOTS
    return min(_MOST_SLOTS, 1 << (free // _CARD_BYTES_A_SLOT).bit_length() - 1)
