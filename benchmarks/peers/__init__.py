"""Timers for the other VoxCPM2 runtimes. Each prints one line when ready, waits for one, and prints its figures."""
