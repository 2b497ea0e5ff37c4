"""Defaults that depend on the device."""

import torch


def default_slots(device: torch.device) -> int:
    return 8
