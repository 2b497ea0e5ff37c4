"""Zyphra's ZONOS2: bytes of text and a speaker vector, through a mixture of experts, to the codes of a DAC."""
