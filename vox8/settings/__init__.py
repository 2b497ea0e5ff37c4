"""The options that every family shares. YAML options, request params, HTTP fields and flags come from such tables."""

from vox8.settings.load import Adapter, LoadOptions
from vox8.settings.speech import SpeechOptions
from vox8.settings.table import Options, split_options

__all__ = ["Adapter", "LoadOptions", "Options", "SpeechOptions", "split_options"]
