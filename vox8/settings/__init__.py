"""Every option, declared once. YAML options, request params, HTTP fields and flags all come from these tables."""

from vox8.settings.load import DEFAULT_MODEL, Adapter, LoadOptions
from vox8.settings.speech import MAX_SOLVER_STEPS, SpeechOptions
from vox8.settings.table import Options, split_options

__all__ = ["DEFAULT_MODEL", "MAX_SOLVER_STEPS", "Adapter", "LoadOptions", "Options", "SpeechOptions", "split_options"]
