"""An engine in this process as the source of a long text's speech."""

import hashlib
from pathlib import Path

from vox8.book.narrator import NOT_IN_KEYS, may_batch
from vox8.engine.engine import Engine
from vox8.engine.speech import Speech
from vox8.request import Request
from vox8.voices import file
from vox8.voices.digest import model_digest
from vox8.voices.library import read_voice_bytes, source_of


class EngineSource:
    cuts_as_planned = True

    def __init__(self, engine: Engine) -> None:
        self._engine, self.sample_rate = engine, engine.info.sample_rate
        # The oldest request may be the longest, and the slots must stay full while it is awaited.
        ahead = min(2 * engine.info.slots, engine.options.max_queue)
        self.window = engine.info.slots + ahead if may_batch(engine.info.device, engine.info.path) else 1
        path = Path(engine.name).expanduser()
        self._model = model_digest(path if path.is_file() else engine.info.folder, engine.options.lora)

    def submit(self, request: Request) -> Speech:
        return self._engine.submit(request)

    def identity(self, voice: str) -> object:
        """The device is no part of it, so a book can be begun on one and finished on another."""
        found = self._engine.voice(voice)
        settings = {name: value for name, value in found.settings.items() if name not in NOT_IN_KEYS}
        who = [self._recording_digest(voice), found.transcript] if found.recording else [found.name, found.description]
        return self._model, self._engine.options.quantization, who, settings

    def _recording_digest(self, voice: str) -> str:
        """Of the stored clip: its encoding would differ by device, and its file holds settings too."""
        files = self._engine.voices.find(voice)
        path = source_of(files) if files else (self._engine.options.models_dir or Path()) / Path(voice).expanduser()
        data = read_voice_bytes(path.expanduser())
        return hashlib.sha256(file.parse_any(data).audio or data).hexdigest()
