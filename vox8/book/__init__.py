"""Long work as a client of the engine: audiobooks, proof-listened text and dubbing."""
