"""ElevenLabs' API, as its SDK, pipecat and LiveKit use it."""
