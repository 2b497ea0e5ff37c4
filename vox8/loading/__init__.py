"""Finding a model's files, and reading them strictly: the hub, checkpoints, GGUF and LoRA."""
