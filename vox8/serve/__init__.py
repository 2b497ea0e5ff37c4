"""The network fronts. They translate requests and errors, and leave the rest to the engine."""
