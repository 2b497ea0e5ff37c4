"""Every failure that vox8 reports. Each message is written for the user, and each front maps the type to a status."""


class Vox8Error(Exception):
    """The base of the errors below."""


class InvalidInput(Vox8Error):
    """The text, a voice or an option cannot be used as given."""


class TranscriptTooLong(InvalidInput):
    """A clip's transcript leaves too little of the context for the speech."""


class StorageError(Vox8Error):
    """The voices folder cannot be read or written, through no fault of the request."""


class LoadError(Vox8Error):
    """The model cannot be found, read or placed on the device."""


class Overloaded(Vox8Error):
    """The queue is full. The same request may succeed later."""


class Cancelled(Vox8Error):
    """The caller gave up, or the engine was closed under the request."""


class SynthesisError(Vox8Error):
    """The model could not produce right audio for this request."""


class BadTake(SynthesisError):
    """One pass of the model went wrong in a way that another seed may mend."""


class DeviceLost(SynthesisError):
    """The GPU is in a state that only a new process can leave."""
