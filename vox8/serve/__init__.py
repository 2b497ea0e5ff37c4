"""The network fronts, and what they share: the model host, encoder workers and metrics."""
