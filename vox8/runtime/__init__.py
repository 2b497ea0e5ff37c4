"""Running on a device: choosing it, CUDA graphs, the check at load and the fallback. No model code."""
