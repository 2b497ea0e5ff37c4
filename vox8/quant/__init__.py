"""Rounding weights to FP8 or integers, calibrating activation scales, and the files of an FP8 folder."""
