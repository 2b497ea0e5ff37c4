"""Samples in and out: decoding clips, shaping speech, encoding files."""
