"""LocalAI's backend protocol. Nothing here imports torch before a model is loaded."""
