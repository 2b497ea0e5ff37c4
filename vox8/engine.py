"""The engine behind every front: load a model, turn requests into speech, close."""

import secrets
from collections.abc import Iterator
from pathlib import Path

from vox8.errors import InvalidInput
from vox8.models import load_runner
from vox8.request import Request
from vox8.runner import Samples, Take
from vox8.scheduler import Job, Scheduler
from vox8.settings import DEFAULT_MODEL, LoadOptions, SpeechOptions, split_options
from vox8.speech import Speech


class Engine:
    def __init__(self, model: str | Path = DEFAULT_MODEL, **options: object) -> None:
        """`model` is a folder, a hub id or "demo". `options` are load options and the speech options' defaults."""
        load, speech = split_options(options, LoadOptions, SpeechOptions)
        self.options = LoadOptions().updated(load)
        self.defaults = SpeechOptions().updated(speech)
        self.runner = load_runner(model, self.options, self.defaults)
        self.info = self.runner.info
        self.scheduler = Scheduler(self.runner, self.options.max_queue)

    def submit(self, request: Request) -> Speech:
        """Checks and queues a request. It may block on a new voice, so a coroutine calls it in a thread."""
        options = self.defaults.updated(request.options)
        if not request.text.strip():
            raise InvalidInput("the text is empty")
        seed = secrets.randbelow(2**31) if options.seed is None else options.seed
        prompt = self.runner.prepare(Take(request.text, seed, options))
        caller = self.scheduler.admit()
        chunks = _drain(self.scheduler.submit(caller, prompt))
        return Speech(self.info.sample_rate, seed, chunks, caller.wakeup, lambda: self.scheduler.dismiss(caller))

    def close(self) -> None:
        self.scheduler.close()


def _drain(job: Job) -> Iterator[Samples | None]:
    while not job.ended or job.chunks:
        yield job.chunks.popleft() if job.chunks else None
    if job.error:
        raise job.error
