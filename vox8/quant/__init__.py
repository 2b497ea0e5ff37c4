"""Reading checkpoints strictly, and FP8."""
