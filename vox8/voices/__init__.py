"""From a name, a clip or a description to the speaker whom the model hears."""

from vox8.voices.library import UnknownVoice, VoiceEntry, VoiceExists, VoiceLibrary

__all__ = ["UnknownVoice", "VoiceEntry", "VoiceExists", "VoiceLibrary"]
