"""Every failure that vox8 reports. Each message is written for the user, and each front maps the type to a status."""

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from fastapi.exceptions import RequestValidationError
    from pydantic import ValidationError


class Vox8Error(Exception):
    """The base of the errors below."""

    code = "synthesis_failed"


class InvalidInput(Vox8Error):
    """The text, a voice or an option cannot be used as given."""

    code = "invalid_input"


class TranscriptTooLong(InvalidInput):
    """A clip's transcript leaves too little of the context for the speech."""


class TooLarge(InvalidInput):
    """The audio of a whole request would be larger than the server holds."""

    code = "audio_too_large"


class NotLoaded(Vox8Error):
    """No model is loaded. LocalAI's router looks for the message "model not loaded"."""


class StorageError(Vox8Error):
    """The voices folder cannot be read or written, through no fault of the request."""

    code = "storage_failed"


class LoadError(Vox8Error):
    """The model cannot be found, read or placed on the device."""

    code = "load_failed"


class Overloaded(Vox8Error):
    """The queue is full. The same request may succeed later."""

    code = "queue_full"


class Cancelled(Vox8Error):
    """The caller gave up, or the engine was closed under the request."""

    code = "cancelled"


class SynthesisError(Vox8Error):
    """The model could not produce right audio for this request."""


class RetryableError(SynthesisError):
    """One attempt at a segment went wrong in a way that another seed may mend."""

    code = "bad_take"


class DeviceLost(SynthesisError):
    """The GPU is in a state that only a new process can leave."""

    code = "device_lost"


class Problem(NamedTuple):
    """The first fault that pydantic found. As text, it is the field's path and the reason."""

    path: tuple[int | str, ...]
    reason: str
    value: object

    @classmethod
    def of(cls, error: "ValidationError | RequestValidationError") -> "Problem":
        first = error.errors()[0]
        return cls(tuple(first["loc"]), first["msg"].removeprefix("Value error, "), first["input"])

    def __str__(self) -> str:
        return f"{'.'.join(map(str, self.path)) or 'top level'!r:.200}: {self.reason}"
