"""A running `vox8 serve` as the source of a long text's speech."""

import time
from collections.abc import Iterator

from vox8.audio.pcm import Samples
from vox8.book.narrator import may_batch
from vox8.cli.remote import RemoteSpeech, Server
from vox8.errors import Overloaded
from vox8.request import Request
from vox8.voices.library import name_key

_CPU_REQUESTS, _GPU_REQUESTS = 8, 32  # They keep a server near its best, and leave most of its queue to others.
_RETRY_SECONDS = 1.0  # what its `Retry-After` asks for


class ServerSource:
    cuts_as_planned = False

    def __init__(self, server: Server) -> None:
        self._server = server
        try:
            model = server.get("/v1/models")["data"][0]
            self.sample_rate = int(server.get("/v1/audio/speech/models")["data"][0]["sample_rate"])
            self._voices = {voice["name"]: voice for voice in server.get("/v1/audio/voices")["voices"]}
            self._family, self.window = model["family"], _CPU_REQUESTS if model["device"] == "cpu" else _GPU_REQUESTS
            self.window = self.window if may_batch(model["device"], model["path"]) else 1
        except (LookupError, TypeError, ValueError):
            raise server.stranger() from None

    def submit(self, request: Request) -> "_PatientSpeech":
        return _PatientSpeech(self._server, request, self.sample_rate)

    def identity(self, voice: str) -> object:
        """As much as a server tells: it gives no digest of its weights or of a clip."""
        listed = self._voices.get(name_key(voice), {})
        return self._family, name_key(voice), listed.get("description"), listed.get("transcript")


class _PatientSpeech:
    """A request that is sent again for as long as the server's queue is full."""

    def __init__(self, server: Server, request: Request, sample_rate: int) -> None:
        self._send = lambda: RemoteSpeech(server, request, pcm16=True)
        self._speech, self.sample_rate = self._send(), sample_rate
        self.notes: list[str] = []

    def __iter__(self) -> Iterator[Samples]:
        while True:
            try:
                self._speech.wait()
                break
            except Overloaded:
                self._speech.close()
                time.sleep(_RETRY_SECONDS)
                self._speech = self._send()
        yield from self._speech
        self.sample_rate, self.notes = self._speech.sample_rate, self._speech.notes

    def close(self) -> None:
        self._speech.close()
