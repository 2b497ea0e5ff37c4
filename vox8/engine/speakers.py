"""The voices of one request: its own, and those that `[voice:NAME]` tags name."""

from collections.abc import Callable
from concurrent.futures import Future
from functools import partial

from vox8.engine.jobs import RequestState
from vox8.engine.speaker import Resources, SpeakerResolver
from vox8.settings import SpeechOptions
from vox8.text.segmenter import TextSegment
from vox8.voices.style import style_of
from vox8.voices.voice import RANDOM, Voice

Choice = tuple[Voice, SpeechOptions]  # a voice, and the request's options over its settings


class RequestSpeakers:
    """Finds each voice once, and keeps a `SpeakerResolver` for each voice and style."""

    def __init__(
        self, resources: Resources, request: RequestState, own: Choice, find: Callable[[str], Choice], instructed: bool
    ) -> None:
        """`find` looks a tag's name up, and may block. `instructed` says that `instructions` came with the request."""
        self._resources, self._request, self._find, self._instructed = resources, request, find, instructed
        self._choices = {"": own}  # by the name in the tag
        self._finding: dict[str, Future[Choice]] = {}
        self._unused: SpeakerResolver | None = SpeakerResolver(resources, request, *own)  # checks the options now
        self.first = self._unused  # the first segment's, once there is one
        self._resolvers: dict[tuple[str, ...], SpeakerResolver] = {}

    @property
    def notes(self) -> list[str]:
        resolvers = list(self._resolvers.values()) or [self.first]
        return list(dict.fromkeys(note for resolver in resolvers for note in resolver.notes))

    def load(self, name: str) -> None:
        """Finds a voice now, on the caller's thread."""
        self._choices[name] = self._find(name)

    def options_of(self, name: str) -> SpeechOptions | None:
        """None until the request's next wakeup, while the voice is being found."""
        if name not in self._choices:
            if name not in self._finding:
                work = partial(self._find, name)
                self._finding[name] = self._resources.encoder.in_background(work, self._request.wakeup)
            if not self._finding[name].done():
                return None
            self._choices[name] = self._finding.pop(name).result()
        return self._choices[name][1]

    def name_of(self, segment: TextSegment) -> str:
        return self._choices[segment.voice][0].name

    def resolver(self, segment: TextSegment) -> SpeakerResolver:
        voice, options = self._choices[segment.voice]
        style = style_of(voice, options.instructions, self._instructed, segment.style)
        # A random speaker cannot be found again, so one resolver serves all of their deliveries.
        key = (voice.name or segment.voice, style.speaker, "" if voice.name == RANDOM else style.prompt)
        if key not in self._resolvers:
            unused, self._unused = None if segment.voice else self._unused, None
            self._resolvers[key] = unused or SpeakerResolver(self._resources, self._request, voice, options)
            self.first = next(iter(self._resolvers.values()))
        self._resolvers[key].style = style
        return self._resolvers[key]
