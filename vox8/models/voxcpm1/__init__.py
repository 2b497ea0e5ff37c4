"""VoxCPM 1.5 and 0.5B, which LocalAI also sends to this backend, through the `voxcpm` package."""
