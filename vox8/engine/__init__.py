"""A request's path from text to audio. Start reading at `pipeline`."""
