"""Fast, dependable VoxCPM2 text-to-speech."""
