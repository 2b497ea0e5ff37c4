"""Judging what a model says, by machine."""
