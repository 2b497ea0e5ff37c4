"""FP8: rounding weights, calibrating activation scales, and the files of an FP8 folder."""
