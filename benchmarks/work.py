"""The fixed work that every system is timed on, at 10 solver steps and guidance 2."""

TEXT = "The quick brown fox jumps over the lazy dog, and this sentence uses the reference voice today."
PATCHES = 32
PATCH_SECONDS = 0.16
PATCH_SAMPLES = 7680
STREAMS = (1, 8, 32, 128)
