"""VoxCPM2: two language models that condition a flow model, which makes 160 ms of latents a step."""
